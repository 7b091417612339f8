// The arithmetic of attention, which prefill and decode share. A row's bits follow from these steps alone.
//   1. Keys are cut into tiles and into splits (attention_splits.h), both counted from position 0.
//   2. A split starts from empty sums and adds its tiles in order, by online softmax. Both products have FP32
//      sums, and the probabilities are rounded to the cache's type. The mma recipe multiplies by mma.sync
//      m16n8k16, and the wgmma recipe by wgmma (attention_wgmma.cu). The two need not round alike.
//      With a head over 256, a score is the sum, in order, of such products over 128 columns each.
//   3. The splits are merged in order, starting from empty sums. A sink is then added to the total.
// With a coded cache the products take the codes, which both 16-bit types hold exactly. A key's scale
// multiplies its scores, and a value's multiplies its probabilities before they are rounded.
// A masked key has probability 0, so a tile or split that is wholly masked multiplies the sums by 1 and
// adds 0. It is therefore free to visit or skip one, and a row cannot tell which rows it is tiled with.
#pragma once

#include <cfloat>
#include <cmath>
#include <numbers>

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {

// A tile of keys or of values in shared memory: [key][kDim] in 16-byte chunks. kDim is the head size,
// rounded up with zeros. Rows are whole multiples of 64 bytes, which is the least that copies well.
template <int kHeadDim>
struct KeyTile {
  static constexpr int kDim = kHeadDim;
  static constexpr int kKeys = kDim <= 128 ? 64 : 8192 / kDim;  // Of 16 KiB at most: sm86 has 99 in all.
  static constexpr int kChunks = ceil_div(kDim, 32) * 4;
  static constexpr int kBytes = kKeys * kChunks * 16;

  // A row's chunks are permuted in groups, so that one chunk of 8 neighbouring keys covers all banks.
  static constexpr int kGroup = kChunks % 8 == 0 ? 8 : 4;
  static __device__ std::uint32_t offset(unsigned key, unsigned chunk) {
    return (key * kChunks + (chunk ^ (key % 8 * kGroup / 8))) * 16;
  }

  // Moves an offset within the first 16 x 16 elements to another such square. Unlike offset(), this
  // folds into a few registers and the instructions' constants.
  static __device__ std::uint32_t in_square(std::uint32_t offset, unsigned key_step, unsigned dim_step) {
    const unsigned chunk = dim_step * 2;
    return (offset ^ (chunk % kGroup * 16)) + (key_step * 16 * kChunks + chunk / kGroup * kGroup) * 16;
  }
};

// The denominator of a row's softmax is total * 2^largest.
struct Normalizer {
  float largest = -FLT_MAX;  // Finite, so that a row which has seen no key needs no special case.
  float total = 0;

  // A row whose keys are all masked gives zeros.
  __device__ float inverse_total() const { return total == 0 ? 0 : 1 / total; }
};

// Merges a split into a row's sums: first the normalizers, then each value by operator().
class Merger {
 public:
  __device__ Merger(Normalizer& row, const Normalizer& split) {
    const float largest = fmaxf(row.largest, split.largest);
    row_weight_ = power_of_two(row.largest - largest);
    split_weight_ = power_of_two(split.largest - largest);
    row = {largest, (*this)(row.total, split.total)};
  }

  __device__ float operator()(float row, float split) const {
    return fmaf(split, split_weight_, row * row_weight_);
  }

 private:
  float row_weight_;
  float split_weight_;
};

// An output. Adding 0 gives every zero one sign, which is all that a masked key can change.
__device__ inline float finish(float sum, float inverse_total) { return fmaf(sum, inverse_total, 0); }

// Two neighbouring ones. Rounded probabilities could take a mean of the largest float16 values to infinity.
template <typename T>
__device__ std::uint32_t finish_pair(float first, float second, float inverse_total) {
  const float low = finish(first, inverse_total);
  const float high = finish(second, inverse_total);
  if constexpr (std::is_same_v<T, __half>) {
    std::uint32_t pair;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
  } else {
    return round_pair<T>(low, high);
  }
}

// One alone, with the same bits.
template <typename T>
__device__ T finish_one(float sum, float inverse_total) {
  if constexpr (std::is_same_v<T, __half>) {
    return __ushort_as_half(finish_pair<T>(sum, 0, inverse_total) & 0xFFFF);
  } else {
    return static_cast<T>(finish(sum, inverse_total));
  }
}

// A warp's sums for 16 rows and kColumns columns of the values, laid out as multiply_add's c. A lane has
// a share of two rows, `half` 0 and 1.
template <int kColumns>
struct WarpSums {
  Normalizer normalizers[2];
  float values[kColumns / 8][4] = {};
};

// scores = queries * transpose(keys), for the tile at shared address `keys`. The address may be moved on by
// whole groups of chunks, to the queries' first column.
template <typename T, typename Tile, int kSteps>
__device__ void score_tile(const std::uint32_t (&queries)[kSteps][4], std::uint32_t keys,
                           float (&scores)[Tile::kKeys / 8][4]) {
  const unsigned lane = threadIdx.x % kWarpThreads;
  const std::uint32_t offset = Tile::offset(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
  for (int dim_step = 0; dim_step < kSteps; ++dim_step) {
#pragma unroll
    for (int key_step = 0; key_step < Tile::kKeys / 16; ++key_step) {
      std::uint32_t b[4];
      load_matrices(b, keys + Tile::in_square(offset, key_step, dim_step));
      multiply_add<T>(scores[2 * key_step], queries[dim_step], b[0], b[1]);
      multiply_add<T>(scores[2 * key_step + 1], queries[dim_step], b[2], b[3]);
    }
  }
}

// Each of the lane's two rows sees the tile's keys up to its `last_keys`, which may be negative.
template <int kBlocks>
__device__ void mask_scores(float (&scores)[kBlocks][4], const int (&last_keys)[2]) {
  const int first_key = threadIdx.x % 4 * 2;
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (block * 8 + i % 2 > last_keys[i / 2] - first_key) scores[block][i] = -INFINITY;
    }
  }
}

// And from its `first_keys` on.
template <int kBlocks>
__device__ void mask_scores_before(float (&scores)[kBlocks][4], const int (&first_keys)[2]) {
  const int first_key = threadIdx.x % 4 * 2;
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (block * 8 + i % 2 < first_keys[i / 2] - first_key) scores[block][i] = -INFINITY;
    }
  }
}

// Masks the keys of the tile at `key` that lie after the lane's two rows or before their windows. Most tiles
// have neither.
template <typename Source, int kBlocks>
__device__ void mask_unseen(const Source& source, const int (&positions)[2], int key,
                            float (&scores)[kBlocks][4]) {
  const int in_tile[2] = {positions[0] - key, positions[1] - key};
  if (in_tile[0] < kBlocks * 8 - 1) mask_scores(scores, in_tile);
  const auto hidden = [&](int half) { return source.first_visible(in_tile[half]); };
  if (hidden(1) > 0) mask_scores_before(scores, {hidden(0), hidden(1)});
}

// Multiplies each key's scores or probabilities by its factor.
template <int kBlocks>
__device__ void scale_keys(float (&scores)[kBlocks][4], const float* factors) {
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const auto pair = Pack<float, 2>::load(factors + block * 8 + threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[block][i] *= pair[i % 2];
  }
}

// Includes log2(e), as the softmax uses powers of two.
inline float score_scale(int head_dim) {
  return static_cast<float>(std::numbers::log2e / std::sqrt(head_dim));
}

// What a tile's new largest scores make of the sums of the tiles before it.
struct Shrink {
  template <int kColumns>
  __device__ void apply(WarpSums<kColumns>& split) const {
#pragma unroll
    for (int block = 0; block < kColumns / 8; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) split.values[block][i] *= factors[i / 2];
    }
  }

  float factors[2];
};

// Turns scores into probabilities, and adds them to the split's normalizers. Until end_split, a total covers
// only this lane's keys.
template <int kBlocks>
__device__ Shrink exponentiate(float (&scores)[kBlocks][4], float scale, Normalizer (&normalizers)[2]) {
  Shrink shrink;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float largest = -INFINITY;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      largest = fmaxf(largest, fmaxf(scores[block][2 * half], scores[block][2 * half + 1]));
    }
    largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 2));

    Normalizer& normalizer = normalizers[half];
    largest = fmaxf(normalizer.largest, largest * scale);
    shrink.factors[half] = power_of_two(normalizer.largest - largest);
    normalizer = {largest, normalizer.total * shrink.factors[half]};
#pragma unroll
    for (int i = 2 * half; i < 2 * half + 2; ++i) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        scores[block][i] = power_of_two(fmaf(scores[block][i], scale, -largest));
        normalizer.total += scores[block][i];
      }
    }
  }
  return shrink;
}

// The probabilities of 16 keys, as a product's operand a.
template <typename T, int kBlocks>
__device__ void round_step(const float (&probabilities)[kBlocks][4], int key_step, std::uint32_t (&a)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto& block = probabilities[2 * key_step + i / 2];
    a[i] = round_pair<T>(block[i % 2 * 2], block[i % 2 * 2 + 1]);
  }
}

// split.values += probabilities * values, from `first_column` of the tile at shared address `values`.
template <typename T, typename Tile, int kColumns>
__device__ void add_values(const float (&probabilities)[Tile::kKeys / 8][4], std::uint32_t values,
                           int first_column, WarpSums<kColumns>& split) {
  const unsigned lane = threadIdx.x % kWarpThreads;
  const std::uint32_t offset = Tile::offset(lane % 16, lane / 16);
#pragma unroll
  for (int key_step = 0; key_step < Tile::kKeys / 16; ++key_step) {
    std::uint32_t a[4];
    round_step<T>(probabilities, key_step, a);
#pragma unroll
    for (int dim_step = 0; dim_step < kColumns / 16; ++dim_step) {
      std::uint32_t b[4];
      load_matrices_transposed(b, values + Tile::in_square(offset, key_step, first_column / 16 + dim_step));
      multiply_add<T>(split.values[2 * dim_step], a, b[0], b[1]);
      multiply_add<T>(split.values[2 * dim_step + 1], a, b[2], b[3]);
    }
  }
}

// Over the four lanes that share a row.
__device__ inline float sum_of_row(float value) {
  value += __shfl_xor_sync(kWholeWarp, value, 1);
  return value + __shfl_xor_sync(kWholeWarp, value, 2);
}

// Merges `split` into `rows`, and empties it.
template <int kColumns>
__device__ void end_split(WarpSums<kColumns>& split, WarpSums<kColumns>& rows) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Normalizer& normalizer = split.normalizers[half];
    normalizer.total = sum_of_row(normalizer.total);
    const Merger merge(rows.normalizers[half], normalizer);
#pragma unroll
    for (int block = 0; block < kColumns / 8; ++block) {
#pragma unroll
      for (int i = 2 * half; i < 2 * half + 2; ++i) {
        rows.values[block][i] = merge(rows.values[block][i], split.values[block][i]);
      }
    }
  }
  split = {};
}

}  // namespace quire::cuda
