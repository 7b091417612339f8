// The steps of the recipe in key_tile.h, for one instruction set, and what the loaders have in common.
#if defined(QUIRE_CPU_KEY_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_KEY_TILE_INL_H
#undef QUIRE_CPU_KEY_TILE_INL_H
#else
#define QUIRE_CPU_KEY_TILE_INL_H
#endif

#include <hwy/cache_control.h>

#include <cstring>
#include <numbers>
#include <type_traits>

#include "kernels/attention.h"
#include "kernels/cpu/key_tile.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

// A pass takes at most kTileRows rows through the first `keys` keys of a tile, in these three steps. Rows of
// `scores` are kScoreStride apart, and in units of log2. Queries have been through encode_query.
void score_keys(const KeyTile& tile, const Rows& queries, int keys, Lookahead& lookahead, float* scores);
void softmax(float* scores, const KeyRange* visible, int keys, const Rows& partials);
void weigh_values(const KeyTile& tile, float* weights, int keys, Lookahead& lookahead, const Rows& partials);

// Folds the partials of a later tile into the running ones. That of a row which saw no key changes nothing.
void merge(const Rows& later, const Rows& running);

// Turns a row's merged partial into its output, which is zero if it saw no key.
void normalize(const Rows& partials);

// Where the CPU has the bfloat16 dot instruction, queries and weights are rounded to meet such a cache in it.
template <typename T>
inline constexpr bool kUsesDot = kHasBFloat16Dot && std::is_same_v<T, bfloat16_t>;

// Gives a padded row of floats, in place, the form that a tile of this layout is multiplied by: floats,
// bfloat16, or int16 codes with their unit last in the row's stride.
void encode_query(const PageLayout& layout, float* row, int stride);

// Adds ALiBi to a row's scores. `distance` is the position of the tile's first key less the row's.
HWY_INLINE void add_alibi(float slope, int distance, int keys, float* scores) {
  const Floats step = splat(slope * std::numbers::log2e_v<float>);
  for (int i = 0; i < keys; i += kLanes) {
    store(hn::MulAdd(step, hn::Iota(kFloats, distance + i), load(scores + i)), scores + i);
  }
}

// The rows of each pass, when `rows` are shared out evenly.
constexpr int pass_rows(int rows) { return ceil_div(rows, ceil_div(rows, kTileRows)); }

// Calls visit(T{}), where T is the type of an element.
template <typename Visit>
HWY_INLINE void with_element(ElementType type, const Visit& visit) {
  if (type == ElementType::kBFloat16) return visit(bfloat16_t{});
  if (type == ElementType::kFloat16) return visit(float16_t{});
  visit(float{});
}

template <typename Visit>
HWY_INLINE void with_element(const PageLayout& layout, const Visit& visit) {
  if (layout.format == CacheFormat::kInt8) return visit(std::int8_t{});
  if (layout.format == CacheFormat::kFp8) return visit(Fp8{});
  with_element(layout.type, visit);
}

template <typename T>
HWY_INLINE Floats load_as_floats(const T* from) {
  const auto elements = hn::LoadU(hn::Rebind<T, FloatTag>(), from);
  if constexpr (std::is_same_v<T, float>) {
    return elements;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return hn::ConvertTo(kFloats, elements);
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<FloatTag>(), elements));
  } else if constexpr (std::is_same_v<T, float16_t>) {
    return widen_float16(elements);
  } else {
    return hn::PromoteTo(kFloats, elements);
  }
}

template <typename T>
HWY_INLINE void store_rounded(Floats values, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    store(values, to);
  } else {
    const hn::Rebind<T, FloatTag> tag;
    hn::StoreU(hn::DemoteTo(tag, values), tag, to);
  }
}

// Rounds `count` floats, a multiple of 16, to bfloat16 in place.
HWY_INLINE void narrow_row(float* row, int count) {
  for (int i = 0; i < count; i += kLanes)
    store_rounded(load(row + i), reinterpret_cast<bfloat16_t*>(row) + i);
}

// These touch no more than `count` elements, and load zeros for the rest. Masked moves are slow on AMD CPUs.
template <typename T>
HWY_INLINE Floats load_first(const T* from, int count) {
  if (HWY_LIKELY(count >= kLanes)) return load_as_floats(from);
  T padded[kLanes] = {};
  if (count > 0) std::memcpy(padded, from, count * sizeof(T));
  return load_as_floats(padded);
}

template <typename T>
HWY_INLINE void store_first(Floats values, int count, T* to) {
  if (HWY_LIKELY(count >= kLanes)) return store_rounded(values, to);
  T padded[kLanes];
  store_rounded(values, padded);
  std::memcpy(to, padded, count * sizeof(T));
}

template <typename T>
HWY_INLINE void prefetch(const T* from, std::ptrdiff_t count) {
  for (std::ptrdiff_t i = 0; i < count; i += kLineBytes / sizeof(T)) hwy::Prefetch(from + i);
}

// to = from * scale, with zeros up to the padded size.
template <typename T>
HWY_INLINE void load_head(const T* from, int size, float scale, float* to) {
  for (int i = 0; i < padded_head(size); i += kLanes) {
    store(hn::Mul(load_first(from + i, size - i), splat(scale)), to + i);
  }
}

template <typename T>
HWY_INLINE void store_head(const float* from, int size, T* to) {
  for (int i = 0; i < size; i += kLanes) store_first(load(from + i), size - i, to + i);
}

// RoPE on the first `size` elements. `angles` holds size / 2 cosines, then the sines.
HWY_INLINE void rotate(float* head, const float* angles, int size) {
  const int half = size / 2;
  for (int i = 0; i < half; i += kLanes) {
    const Floats cos = load_first(angles + i, half - i);
    const Floats sin = load_first(angles + half + i, half - i);
    const Floats x = load_first(head + i, half - i);
    const Floats y = load_first(head + half + i, half - i);
    store_first(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), half - i, head + i);
    store_first(hn::MulAdd(x, sin, hn::Mul(y, cos)), half - i, head + half + i);
  }
}

// fits() of kernels/attention.h, for all of a padded head.
HWY_INLINE bool all_fit(ElementType type, const float* head, int size) {
  const Floats overflow = splat(overflow_of(type));
  auto fit = hn::Lt(hn::Abs(load(head)), overflow);
  for (int i = kLanes; i < size; i += kLanes) fit = hn::And(fit, hn::Lt(hn::Abs(load(head + i)), overflow));
  return hn::AllTrue(kFloats, fit);
}

// The largest of `least` and vector_at(i) for each vector of `count` values, a multiple of 16.
template <typename VectorAt>
HWY_INLINE float largest_over(int count, float least, const VectorAt& vector_at) {
  Floats largest[kStripVectors];
  for (Floats& part : largest) part = splat(least);
  for (int i = 0; i < count; i += kStripColumns) {
    HWY_UNROLL(4)
    for (int j = 0; j < kStripVectors; ++j) largest[j] = hn::Max(largest[j], vector_at(i + j * kLanes));
  }
  for (int j = 1; j < kStripVectors; ++j) largest[0] = hn::Max(largest[0], largest[j]);
  return hn::ReduceMax(kFloats, largest[0]);
}

HWY_INLINE float largest_magnitude(const float* values, int count) {
  return largest_over(count, 0, [&](int i) HWY_ATTR { return hn::Abs(load(values + i)); });
}

// Stores the nearest integers, ties to even. They must fit a Code.
template <typename Code>
HWY_INLINE void store_codes(Floats values, Code* to) {
  const hn::Rebind<std::make_unsigned_t<Code>, FloatTag> tag;
  // Adding this leaves the integer in the low bits of the significand.
  const auto bits = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), hn::Add(values, splat(0x1.8p23f)));
  hn::StoreU(hn::TruncateTo(tag, bits), tag, reinterpret_cast<std::make_unsigned_t<Code>*>(to));
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
