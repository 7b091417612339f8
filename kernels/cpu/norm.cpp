#include "kernels/cpu/norm.h"

#include <algorithm>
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

void standardize_row(float* residual, const float* update, const float* gain, const float* bias, int columns,
                     float epsilon) {
  Floats sum = hn::Zero(kFloats);
  for (int i = 0; i < columns; i += kLanes) {
    const Floats x = update ? hn::Add(load(residual + i), load(update + i)) : load(residual + i);
    store(x, residual + i);
    sum = hn::Add(sum, x);
  }
  const Floats mean = splat(hn::ReduceSum(kFloats, sum) / columns);
  Floats squares = hn::Zero(kFloats);
  for (int i = 0; i < columns; i += kLanes) {
    const Floats x = hn::IfThenElseZero(hn::FirstN(kFloats, std::min(kLanes, columns - i)),
                                        hn::Sub(load(residual + i), mean));
    squares = hn::MulAdd(x, x, squares);
  }
  const Floats scale = splat(1 / std::sqrt(hn::ReduceSum(kFloats, squares) / columns + epsilon));
  for (int i = 0; i < columns; i += kLanes) {
    const Floats x =
        hn::MulAdd(hn::Mul(hn::Sub(load(residual + i), mean), scale), load(gain + i), load(bias + i));
    store(x, residual + i);
  }
}

void normalize_each_head(int heads, int size, const float* gain, float epsilon, float* row) {
  const int in_vectors = size / kLanes * kLanes;
  for (int head = 0; head < heads; ++head, row += size, gain += size) {
    Floats squares = hn::Zero(kFloats);
    for (int i = 0; i < in_vectors; i += kLanes) squares = hn::MulAdd(load(row + i), load(row + i), squares);
    float sum = hn::ReduceSum(kFloats, squares);
    for (int i = in_vectors; i < size; ++i) sum += row[i] * row[i];
    const float scale = 1 / std::sqrt(sum / size + epsilon);
    for (int i = 0; i < in_vectors; i += kLanes) {
      store(hn::Mul(hn::Mul(load(row + i), splat(scale)), load(gain + i)), row + i);
    }
    for (int i = in_vectors; i < size; ++i) row[i] = row[i] * scale * gain[i];
  }
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(normalize_row);
HWY_EXPORT(standardize_row);
HWY_EXPORT(normalize_each_head);

void add_rms_norm(float* residual, const float* update, const float* gain, int columns, float epsilon,
                  float* normed) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(residual, update, gain, columns, epsilon, normed);
}

void add_layer_norm(float* residual, const float* update, const float* gain, const float* bias, int columns,
                    float epsilon) {
  HWY_DYNAMIC_DISPATCH(standardize_row)(residual, update, gain, bias, columns, epsilon);
}

void normalize_heads(int heads, int head_dim, const float* gain, float epsilon, float* row) {
  HWY_DYNAMIC_DISPATCH(normalize_each_head)(heads, head_dim, gain, epsilon, row);
}

}  // namespace quire::cpu
#endif
