#include "kernels/cpu/norm.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

void normalize_row(float* residual, const float* update, const float* gain, int columns, float epsilon,
                   float* normed) {
  Floats squares = hn::Zero(kFloats);
  for (int i = 0; i < columns; i += kLanes) {
    const Floats x = update ? hn::Add(load(residual + i), load(update + i)) : load(residual + i);
    store(x, residual + i);
    squares = hn::MulAdd(x, x, squares);
  }
  const Floats scale = splat(1 / std::sqrt(hn::ReduceSum(kFloats, squares) / columns + epsilon));
  for (int i = 0; i < columns; i += kLanes) {
    store(hn::Mul(hn::Mul(load(residual + i), scale), load(gain + i)), normed + i);
  }
}

void normalize_each_head(const AttentionShape& shape, const float* gain, float epsilon, float* qkv) {
  const int size = shape.head_dim;
  const int in_vectors = size / kLanes * kLanes;
  for (int head = 0; head < shape.query_heads + shape.kv_heads; ++head, qkv += size, gain += size) {
    Floats squares = hn::Zero(kFloats);
    for (int i = 0; i < in_vectors; i += kLanes) squares = hn::MulAdd(load(qkv + i), load(qkv + i), squares);
    float sum = hn::ReduceSum(kFloats, squares);
    for (int i = in_vectors; i < size; ++i) sum += qkv[i] * qkv[i];
    const float scale = 1 / std::sqrt(sum / size + epsilon);
    for (int i = 0; i < in_vectors; i += kLanes) {
      store(hn::Mul(hn::Mul(load(qkv + i), splat(scale)), load(gain + i)), qkv + i);
    }
    for (int i = in_vectors; i < size; ++i) qkv[i] = qkv[i] * scale * gain[i];
  }
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(normalize_row);
HWY_EXPORT(normalize_each_head);

void add_rms_norm(float* residual, const float* update, const float* gain, int columns, float epsilon,
                  float* normed) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(residual, update, gain, columns, epsilon, normed);
}

void normalize_heads(const AttentionShape& shape, const float* gain, float epsilon, float* qkv) {
  HWY_DYNAMIC_DISPATCH(normalize_each_head)(shape, gain, epsilon, qkv);
}

}  // namespace quire::cpu
#endif
