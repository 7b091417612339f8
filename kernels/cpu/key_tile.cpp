#include "kernels/cpu/key_tile.h"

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

template <typename T>
constexpr bool kIsCoded = std::is_same_v<T, std::int8_t>;

template <int Count, int Strips, typename T>
using TileFor = std::conditional_t<kIsCoded<T>, CodeTile<Count, Strips>, Tile<Count, Strips>>;

template <int Count, int Strips>
HWY_INLINE void store_sums(const Tile<Count, Strips>& sums, const Rows& /*in*/, float* to, int stride) {
  sums.store_to(to, stride);
}

template <int Count, int Strips>
HWY_INLINE void store_sums(const CodeTile<Count, Strips>& sums, const Rows& in, float* to, int stride) {
  sums.store_to(to, stride, in.data + in.stride - 1, in.stride);
}

// scores = queries * K.
template <int Count, typename T>
void multiply_keys(const KeyTile& tile, Rows queries, int keys, Lookahead& lookahead, float* scores) {
  if constexpr (Count > 1) {
    if (queries.count < Count) return multiply_keys<Count - 1, T>(tile, queries, keys, lookahead, scores);
  }
  constexpr int kStrips = tile_strips(Count, kMaxStrips);
  const int depth = round_up(tile.layout.head_size, 2);
  for (int block = 0; block * kBlockTokens < keys; block += kStrips) {
    Stream<T> streams[kStrips];
    HWY_UNROLL(4)
    for (int i = 0; i < kStrips; ++i) {
      const T* strip = reinterpret_cast<const T*>(tile.key_blocks[block + i]);
      streams[i] = {strip, lookahead.take(strip, padded_head(depth) * kStripColumns)};
    }
    TileFor<Count, kStrips, T> sums;
    sums.clear();
    sums.accumulate(queries.data, queries.stride, streams, depth);
    store_sums(sums, queries, scores + block * kBlockTokens, kScoreStride);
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
    sums.clear();
    for (int key = 0, page = 0; key < depth; key += layout.tokens, ++page) {
      Stream<T> streams[Strips];
      HWY_UNROLL(4)
      for (int i = 0; i < Strips; ++i) {
        const T* values = reinterpret_cast<const T*>(tile.pages[page] + offset) + i * strip_elements;
        streams[i] = {values, lookahead.take(values, strip_elements)};
      }
      sums.accumulate(weights + (kIsCoded<T> ? key / 2 : key), kScoreStride, streams,
                      std::min(layout.tokens, depth - key));
    }
    store_sums(sums, {weights, Count, kScoreStride}, partials.data + strip * kStripColumns, partials.stride);
  }
  if constexpr (Strips > 1) {
    if (strip * kStripColumns < layout.head_size) {
      multiply_values<Count, T, 1>(tile, weights, keys, lookahead, partials, strip);
    }
  }
}

// Multiplies each column of `rows` by its token's scale in one half of an int8 tile's pages.
void apply_scales(const KeyTile& tile, int half, int keys, const Rows rows) {
  const PageLayout layout = tile.layout;
  const std::ptrdiff_t offset = half * layout.half_bytes() + layout.strips_bytes();
  const int padded = round_up(keys, kBlockTokens);
  for (int key = 0, page = 0; key < padded; key += layout.tokens, ++page) {
    const auto* scales = reinterpret_cast<const float*>(tile.pages[page] + offset);
    for (int i = 0; i < std::min(layout.tokens, padded - key); i += kLanes) {
      const Floats scale = load(scales + i);
      for (int row = 0; row < rows.count; ++row) {
        store(hn::Mul(load(rows[row] + key + i), scale), rows[row] + key + i);
      }
    }
  }
}

HWY_INLINE float* statistics_of(const Rows& partials, int row) { return partials[row + 1] - kStripColumns; }

// Hides the keys that a row does not see, and gives the largest score of the others, which is never
// -infinity, so that it can be subtracted.
HWY_INLINE float largest_visible(float* scores, KeyRange visible, int padded) {
  std::fill(scores, scores + std::clamp(visible.first, 0, padded), -kInfinity);
  for (int i = std::max(visible.end, 0); i < padded; i += kLanes) store(splat(-kInfinity), scores + i);
  Floats largest[kStripVectors];
  for (Floats& part : largest) part = splat(std::numeric_limits<float>::lowest());
  for (int i = 0; i < padded; i += kStripColumns) {
    HWY_UNROLL(4)
    for (int j = 0; j < kStripVectors; ++j) largest[j] = hn::Max(largest[j], load(scores + i + j * kLanes));
  }
  for (int j = 1; j < kStripVectors; ++j) largest[0] = hn::Max(largest[0], largest[j]);
  return hn::ReduceMax(kFloats, largest[0]);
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
  with_element(tile.layout.type, tile.layout.int8, [&]<typename T>(T) HWY_ATTR {
    multiply_keys<kTileRows, T>(tile, queries, keys, lookahead, scores);
  });
  if (tile.layout.int8) apply_scales(tile, 0, keys, {scores, queries.count, kScoreStride});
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
  if (tile.layout.int8) {
    apply_scales(tile, 1, keys, {weights, partials.count, kScoreStride});
    for (int row = 0; row < partials.count; ++row) {
      encode_row(weights + row * kScoreStride, round_up(keys, kBlockTokens), kScoreStride);
    }
  }
  with_element(tile.layout.type, tile.layout.int8, [&]<typename T>(T) HWY_ATTR {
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

void encode_row(float* row, int count, int stride) {
  constexpr float kLargestCode = std::numeric_limits<std::int16_t>::max();
  const float unit = std::max(largest_magnitude(row, count) / kLargestCode, 0x1p-100f);
  const Floats inverse = splat(1 / unit);
  for (int i = 0; i < count; i += kLanes) {
    store_codes(hn::Mul(load(row + i), inverse), reinterpret_cast<std::int16_t*>(row) + i);
  }
  row[stride - 1] = unit;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
