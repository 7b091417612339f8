#include "kernels/cpu/key_tile.h"

#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/key_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/code_tile-inl.h"
#include "kernels/cpu/key_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMaxStrips = 4;
constexpr int kScoreRun = 32;  // The square root of the largest head size, which makes both sums short.

template <typename T>
constexpr bool kIsInt8 = std::is_same_v<T, std::int8_t>;

template <int Count, int Strips, typename T>
using TileFor = std::conditional_t<kIsInt8<T>, CodeTile<Count, Strips>, Tile<Count, Strips>>;

// Adds the products of encoded rows, from step `first` of their depth on.
template <typename Sums, typename T, int Strips>
HWY_INLINE void accumulate(Sums& sums, const float* rows, int stride, int first,
                           const Stream<T> (&streams)[Strips], int depth) {
  if constexpr (kUsesDot<T>) {
    sums.accumulate(reinterpret_cast<const bfloat16_t*>(rows) + first, 2 * stride, streams, depth);
  } else {
    sums.accumulate(rows + (kIsInt8<T> ? first / 2 : first), stride, streams, depth);
  }
}

// scores = queries * K.
template <int Count, typename T>
void multiply_keys(const KeyTile& tile, Rows queries, int keys, Lookahead& lookahead, float* scores) {
  if constexpr (Count > 1) {
    if (queries.count < Count) return multiply_keys<Count - 1, T>(tile, queries, keys, lookahead, scores);
  }
  constexpr int kStrips = tile_strips(Count, kMaxStrips);
  const PageLayout layout = tile.layout;
  const int page_bits = std::countr_zero<unsigned>(layout.tokens);
  const int padded = padded_head(layout.head_size);
  for (int first = 0; first < keys; first += kStrips * kBlockTokens) {
    Stream<T> streams[kStrips];
    const float* scales[kStrips];
    HWY_UNROLL(4)
    for (int i = 0; i < kStrips; ++i) {
      const int key = first + i * kBlockTokens;
      const T* page = reinterpret_cast<const T*>(tile.pages[key >> page_bits]);
      const int slot = key & (layout.tokens - 1);
      streams[i] = {page + slot * padded, lookahead.take(page + slot * padded, kBlockTokens * padded)};
      scales[i] = reinterpret_cast<const float*>(page + layout.tokens * padded) + slot;
    }
    const int depth = round_up(layout.head_size, 2);
    const int run = std::is_same_v<T, float> && tile.sums_in_runs ? kScoreRun : depth;
    for (int step = 0; step < depth; step += run) {
      TileFor<Count, kStrips, T> sums;
      accumulate(sums, queries.data, queries.stride, step, streams, std::min(run, depth - step));
      if constexpr (kIsInt8<T>) {
        sums.store_to(scores + first, kScoreStride, queries, scales);
      } else {
        if (step > 0) sums.add_from(scores + first, kScoreStride);
        sums.store_to(scores + first, kScoreStride);
      }
      if constexpr (!std::is_same_v<T, float>) break;
      for (Stream<T>& stream : streams) stream.strip += run * kStripColumns;
    }
  }
}

// partials = weights * V, for the strips from `strip` on.
template <int Count, typename T, int Strips = tile_strips(Count, kMaxStrips)>
void multiply_values(const KeyTile& tile, float* weights, int keys, Lookahead& lookahead, Rows partials,
                     int strip = 0) {
  if constexpr (Count > 1) {
    if (partials.count < Count)
      return multiply_values<Count - 1, T>(tile, weights, keys, lookahead, partials);
  }
  const PageLayout layout = tile.layout;
  const int strip_elements = layout.tokens * kStripColumns;
  const int depth = round_up(keys, 2);
  for (; (strip + Strips) * kStripColumns <= padded_head(layout.head_size); strip += Strips) {
    const std::ptrdiff_t offset = layout.half_bytes() + strip * strip_elements * sizeof(T);
    TileFor<Count, Strips, T> sums;
    for (int key = 0, page = 0; key < depth; key += layout.tokens, ++page) {
      Stream<T> streams[Strips];
      HWY_UNROLL(4)
      for (int i = 0; i < Strips; ++i) {
        const T* values = reinterpret_cast<const T*>(tile.pages[page] + offset) + i * strip_elements;
        streams[i] = {values, lookahead.take(values, strip_elements)};
      }
      accumulate(sums, weights, kScoreStride, key, streams, std::min(layout.tokens, depth - key));
    }
    if constexpr (kIsInt8<T>) {
      sums.store_to(partials.data + strip * kStripColumns, partials.stride, {weights, Count, kScoreStride});
    } else {
      sums.store_to(partials.data + strip * kStripColumns, partials.stride);
    }
  }
  if constexpr (Strips > 1) {
    if (strip * kStripColumns < layout.head_size) {
      multiply_values<Count, T, 1>(tile, weights, keys, lookahead, partials, strip);
    }
  }
}

// The nearest integers to 16 products.
HWY_INLINE void store_int16_codes(const float* values, Floats factor, std::int16_t* to) {
  if constexpr (kStripVectors == 1) return store_codes(hn::Mul(load(values), factor), to);
  HWY_UNROLL(2)
  for (int i = 0; i < kStripColumns; i += 2 * kLanes) {
    const auto low = hn::NearestInt(hn::Mul(load(values + i), factor));
    const auto high = hn::NearestInt(hn::Mul(load(values + i + kLanes), factor));
    hn::StoreU(hn::OrderedDemote2To(PairTag(), low, high), PairTag(), to + i);
  }
}

// Int16 codes for `count` floats, in place.
HWY_INLINE void encode(float* row, int count, float largest, int stride) {
  const float unit = std::max(largest / std::numeric_limits<std::int16_t>::max(), 0x1p-100f);
  const Floats inverse = splat(1 / unit);
  for (int i = 0; i < count; i += kStripColumns)
    store_int16_codes(row + i, inverse, reinterpret_cast<std::int16_t*>(row) + i);
  row[stride - 1] = unit;
}

// Those of a coded tile's keys (`half` 0) or values.
HWY_INLINE void gather_scales(const KeyTile& tile, int half, int keys, float* scales) {
  const PageLayout layout = tile.layout;
  for (int key = 0, page = 0; key < keys; key += layout.tokens, ++page) {
    const auto* from =
        reinterpret_cast<const float*>(tile.pages[page] + half * layout.half_bytes() + layout.strips_bytes());
    for (int i = 0; i < layout.tokens; i += kLanes) store(load(from + i), scales + key + i);
  }
}

// Multiplies scores by what an FP8 tile's widened keys (`half` 0) stand for, or weights by what its values
// do.
void apply_fp8_scales(const KeyTile& tile, int half, int keys, const Rows& rows) {
  HWY_ALIGN float scales[kKeyTile];
  gather_scales(tile, half, keys, scales);
  for (int i = 0; i < keys; i += kLanes) {
    const Floats factors = hn::Mul(load(scales + i), splat(kFp8Unit));
    for (int row = 0; row < rows.count; ++row) store(hn::Mul(load(rows[row] + i), factors), rows[row] + i);
  }
}

// Multiplies the weights by the scales of an int8 tile's values, and encodes them.
void encode_weights(const KeyTile& tile, int keys, const Rows weights) {
  const int padded = round_up(keys, kBlockTokens);
  HWY_ALIGN float scales[kKeyTile];
  gather_scales(tile, 1, keys, scales);
  float largest[kTileRows];
  for (int row = 0; row < weights.count; ++row) {
    largest[row] = largest_over(padded, 0, [&, values = weights[row]](int i) HWY_ATTR {
      const Floats scaled = hn::Mul(load(values + i), load(scales + i));
      store(scaled, values + i);
      return scaled;
    });
  }
  for (int row = 0; row < weights.count; ++row) encode(weights[row], padded, largest[row], weights.stride);
}

HWY_INLINE float* statistics_of(const Rows& partials, int row) { return partials[row + 1] - kStripColumns; }

// Hides the keys that a row does not see, and gives the largest score of the others, which is never
// -infinity, so that it can be subtracted.
HWY_INLINE float largest_visible(float* scores, KeyRange visible, int padded) {
  std::fill(scores, scores + std::clamp(visible.first, 0, padded), -kInfinity);
  for (int i = std::max(visible.end, 0); i < padded; i += kLanes) store(splat(-kInfinity), scores + i);
  return largest_over(padded, std::numeric_limits<float>::lowest(),
                      [&](int i) HWY_ATTR { return load(scores + i); });
}

// Turns scores into weights, and gives their sum.
HWY_INLINE float exponentiate(float* scores, float largest, int padded) {
  Floats sums[kStripVectors];
  for (Floats& sum : sums) sum = hn::Zero(kFloats);
  for (int i = 0; i < padded; i += kStripColumns) {
    HWY_UNROLL(4)
    for (int j = 0; j < kStripVectors; ++j) {
      const Floats weights = exp2_nonpositive(hn::Sub(load(scores + i + j * kLanes), splat(largest)));
      store(weights, scores + i + j * kLanes);
      sums[j] = hn::Add(sums[j], weights);
    }
  }
  for (int j = 1; j < kStripVectors; ++j) sums[0] = hn::Add(sums[0], sums[j]);
  return hn::ReduceSum(kFloats, sums[0]);
}

}  // namespace

void score_keys(const KeyTile& tile, const Rows& queries, int keys, Lookahead& lookahead, float* scores) {
  with_element(tile.layout, [&]<typename T>(T) HWY_ATTR {
    multiply_keys<kTileRows, T>(tile, queries, keys, lookahead, scores);
    if constexpr (std::is_same_v<T, Fp8>)
      apply_fp8_scales(tile, 0, keys, {scores, queries.count, kScoreStride});
  });
}

void softmax(float* scores, const KeyRange* visible, int keys, const Rows& partials) {
  const int padded = round_up(keys, kBlockTokens);
  // Two loops, so that one row's reduction overlaps the next row's work.
  for (int row = 0; row < partials.count; ++row) {
    statistics_of(partials, row)[0] = largest_visible(scores + row * kScoreStride, visible[row], padded);
  }
  for (int row = 0; row < partials.count; ++row) {
    float* statistics = statistics_of(partials, row);
    statistics[1] = exponentiate(scores + row * kScoreStride, statistics[0], padded);
  }
}

void weigh_values(const KeyTile& tile, float* weights, int keys, Lookahead& lookahead, const Rows& partials) {
  const Rows rows{weights, partials.count, kScoreStride};
  with_element(tile.layout, [&]<typename T>(T) HWY_ATTR {
    if constexpr (kIsInt8<T>) {
      encode_weights(tile, keys, rows);
    } else if constexpr (std::is_same_v<T, Fp8>) {
      apply_fp8_scales(tile, 1, keys, rows);
    } else if constexpr (kUsesDot<T>) {
      for (int row = 0; row < rows.count; ++row) narrow_row(rows[row], round_up(keys, kBlockTokens));
    }
    multiply_values<kTileRows, T>(tile, weights, keys, lookahead, partials);
  });
}

void merge(const Rows& later, const Rows& running) {
  const int size = running.stride - kStripColumns;
  for (int row = 0; row < running.count; ++row) {
    const float* from = later[row];
    float* to = running[row];
    const float largest = std::max(to[size], from[size]);
    const Floats to_scale = exp2_nonpositive(splat(to[size] - largest));
    const Floats from_scale = exp2_nonpositive(splat(from[size] - largest));
    for (int i = 0; i < size; i += kLanes) {
      store(hn::MulAdd(load(from + i), from_scale, hn::Mul(load(to + i), to_scale)), to + i);
    }
    to[size] = largest;
    to[size + 1] = to[size + 1] * hn::GetLane(to_scale) + from[size + 1] * hn::GetLane(from_scale);
  }
}

void normalize(const Rows& partials) {
  const int size = partials.stride - kStripColumns;
  for (int row = 0; row < partials.count; ++row) {
    float* values = partials[row];
    const float sum = values[size + 1];
    const Floats scale = splat(sum == 0 ? 0 : 1 / sum);
    for (int i = 0; i < size; i += kLanes) {
      store(sum == 0 ? scale : hn::Mul(load(values + i), scale), values + i);
    }
  }
}

void encode_query(const PageLayout& layout, float* row, int stride) {
  const int count = padded_head(layout.head_size);
  // Neither codes nor scores of minus infinity would show it.
  const bool is_broken = !all_fit(ElementType::kFloat32, row, count);
  if (is_broken) std::fill_n(row, layout.head_size, NAN);
  with_element(layout, [&]<typename T>(T) HWY_ATTR {
    if constexpr (kIsInt8<T>) {
      encode(row, count, is_broken ? NAN : largest_magnitude(row, count), stride);
    } else if constexpr (kUsesDot<T>) {
      narrow_row(row, count);
    }
  });
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
