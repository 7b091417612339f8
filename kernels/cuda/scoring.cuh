// What the engine does to a layer's scores before the softmax, in both recipes: the scale, the window and
// ALiBi. All are run-time values, so a layer with neither of the last two pays two branches for each tile.
#pragma once

#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_rows.cuh"

namespace quire::cuda {

struct Scoring {
  static constexpr int kWholeContext = 1 << 30;  // Leaves room to subtract a position.

  explicit Scoring(const AttentionOperands& operands)
      : slopes(operands.alibi_slopes),
        slope_factor(std::sqrt(static_cast<float>(operands.shape.head_dim))),
        scale(score_scale(operands.shape.head_dim)),
        earlier_keys(operands.window > 0 ? std::min(operands.window - 1, +kWholeContext) : kWholeContext),
        splits(operands.window) {}

  // May be negative.
  constexpr int first_visible(int position) const { return position - earlier_keys; }

  constexpr bool has_bias() const { return slopes != nullptr; }

  // Adds ALiBi to the unscaled scores of the lane's two rows, for the tile at `key`.
  template <int kBlocks>
  __device__ void add_bias(float (&scores)[kBlocks][4], const Query (&rows)[2], int key) const {
    const int lane_key = key + threadIdx.x % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float slope = __ldg(slopes + rows[half].head) * slope_factor;
      const auto distance = static_cast<float>(lane_key - rows[half].position);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          float& score = scores[block][2 * half + i];
          score = fmaf(slope, distance + static_cast<float>(block * 8 + i), score);
        }
      }
    }
  }

  const float* slopes;
  float slope_factor;  // Which `scale` takes away again.
  float scale;         // With log2(e).
  int earlier_keys;    // How many a row sees before its own.
  Splits splits;
};

}  // namespace quire::cuda
