// Where a token's key and value lie in the cache (see attention.h), and how they get there.
#if defined(QUIRE_CPU_KV_CACHE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_KV_CACHE_INL_H
#undef QUIRE_CPU_KV_CACHE_INL_H
#else
#define QUIRE_CPU_KV_CACHE_INL_H
#endif

#include <type_traits>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

template <typename T>
inline constexpr ElementType kTypeOf = ElementType::kFloat32;
template <>
inline constexpr ElementType kTypeOf<hwy::bfloat16_t> = ElementType::kBFloat16;
template <>
inline constexpr ElementType kTypeOf<hwy::float16_t> = ElementType::kFloat16;

HWY_INLINE std::ptrdiff_t value_strip_elements(const AttentionShape& shape) {
  return shape.page_tokens * kStripColumns;
}

// From a page's keys to its values, in elements.
HWY_INLINE std::ptrdiff_t values_offset(const AttentionShape& shape) {
  return shape.page_tokens * padded_head_dim(shape);
}

// The K block that holds `position` of the task's sequence and head.
template <typename T>
HWY_INLINE T* key_block(const Attention& attention, const AttentionTask& task, int position) {
  const AttentionShape& shape = attention.shape;
  const std::ptrdiff_t page = attention.page_ids[task.slice.first_page + position / shape.page_tokens];
  return reinterpret_cast<T*>(attention.cache) +
         (page * shape.kv_heads + task.kv_head) * 2 * values_offset(shape) +
         position % shape.page_tokens / kBlockTokens * kBlockTokens * padded_head_dim(shape);
}

// rotated = RoPE(head) * scale.
HWY_INLINE void rotate(const Attention& attention, const float* head, int position, float scale,
                       float* rotated) {
  const int half = attention.shape.head_dim / 2;
  const float* angles = attention.rope + std::ptrdiff_t{position} * 2 * half;
  for (int i = 0; i < half; i += kLanes) {
    const std::size_t count = half - i;
    const Floats cos = hn::LoadN(kFloats, angles + i, count);
    const Floats sin = hn::LoadN(kFloats, angles + half + i, count);
    const Floats x = hn::LoadN(kFloats, head + i, count);
    const Floats y = hn::LoadN(kFloats, head + half + i, count);
    hn::StoreN(hn::Mul(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), splat(scale)), kFloats, rotated + i, count);
    hn::StoreN(hn::Mul(hn::MulAdd(x, sin, hn::Mul(y, cos)), splat(scale)), kFloats, rotated + half + i,
               count);
  }
}

// The nearest values that stay finite as a T, and zero for NaN.
template <typename T>
HWY_INLINE Floats made_finite(Floats values) {
  const Floats largest = splat(largest_stored(kTypeOf<T>));
  return hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(values), values), hn::Neg(largest), largest);
}

// Reads and writes whole vectors, so a little beyond `count`.
template <typename T>
HWY_INLINE void narrow(const float* wide, int count, T* narrowed) {
  const hn::Rebind<T, FloatTag> tag;
  for (int i = 0; i < count; i += kLanes) {
    if constexpr (std::is_same_v<T, float>) {
      store(load(wide + i), narrowed + i);
    } else {
      hn::StoreU(hn::DemoteTo(tag, load(wide + i)), tag, narrowed + i);
    }
  }
}

template <typename T>
HWY_INLINE void store_value(const AttentionShape& shape, const T* value, int slot, T* strip) {
  for (int i = 0; i < shape.head_dim; i += kStripColumns, strip += value_strip_elements(shape)) {
    HWY_UNROLL(16)
    for (int column = 0; column < kStripColumns; ++column) {
      strip[strip_index(kTypeOf<T>, slot, column)] = value[i + column];
    }
  }
}

// Appends the tokens whose first query row is among the task's.
template <typename T>
void append_tokens(const Attention& attention, const AttentionTask& task) {
  const AttentionShape& shape = attention.shape;
  const int dim = shape.head_dim;
  HWY_ALIGN float wide[kMaxHeadDim] = {};
  HWY_ALIGN T key[kMaxHeadDim];
  HWY_ALIGN T value[kMaxHeadDim];
  const int end = ceil_div(task.first_row + task.rows, shape.group());
  for (int token = ceil_div(task.first_row, shape.group()); token < end; ++token) {
    const int position = task.slice.first_position + token;
    const float* head =
        attention.qkv[task.slice.first_row + token] + (shape.query_heads + task.kv_head) * dim;
    rotate(attention, head, position, 1, wide);
    narrow(wide, dim, key);
    for (int i = 0; i < padded_head_dim(shape); i += kLanes) {
      store(made_finite<T>(load(head + shape.kv_heads * dim + i)), wide + i);
    }
    narrow(wide, padded_head_dim(shape), value);

    T* keys = key_block<T>(attention, task, position);
    constexpr int kRun = kTypeOf<T> == ElementType::kBFloat16 ? 2 : 1;  // Elements that stay adjacent.
    for (int i = 0; i < dim; i += kRun) {
      hwy::CopyBytes<kRun * sizeof(T)>(key + i, keys + strip_index(kTypeOf<T>, i, position % kBlockTokens));
    }
    const int slot = position % shape.page_tokens;
    T* values = key_block<T>(attention, task, position - slot) + values_offset(shape);
    store_value(shape, value, slot, values);
    // Values are summed two tokens at a time, so a last token without a partner gets one of zeros.
    static constexpr T kZeros[kMaxHeadDim] = {};
    if (slot % 2 == 0 && token == task.slice.tokens - 1) store_value(shape, kZeros, slot + 1, values);
  }
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
