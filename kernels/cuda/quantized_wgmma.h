// The GEMM of quantized_gemm.h on Hopper, for many rows, by TMA and wgmma.
//
// Promises  The order of quantized_gemm.h, with one wgmma for each mma.sync. NVIDIA does not promise that the
//           two instructions round alike, so the backend compares them before it uses this kernel.
// Bound by  Tensor cores, or with a minimum or subgroups of 16, the fma instructions that promote their sums.
#pragma once

#include "kernels/cuda/quantized_gemm.h"

namespace quire::cuda {

// Its rows and its outputs. A thread holds each sum twice, before and after promotion, so there is no room
// for more.
inline constexpr int kQuantizedWgmmaTile = 128;

// What the blocks of a cluster do. The value is their number.
enum class Teamwork {
  kAlone = 1,
  kSharedRows =
      2,  // They stand side by side and get `in` by multicast, which is most of what they read from L2.
  kChainEach = kChains,  // They share one tile, for a GEMM of fewer tiles than multiprocessors.
};

inline constexpr Teamwork kTeamworks[] = {Teamwork::kAlone, Teamwork::kSharedRows, Teamwork::kChainEach};

// An estimate of the busiest multiprocessor's time, in whole tiles. It only says which to time first.
constexpr double estimated_cost(Teamwork teamwork, int rows, int outputs, int multiprocessors) {
  const int tiles = ceil_div(rows, kQuantizedWgmmaTile) * ceil_div(outputs, kQuantizedWgmmaTile);
  if (teamwork == Teamwork::kChainEach) return 1.4 * ceil_div(tiles * kChains, multiprocessors) / kChains;
  return (teamwork == Teamwork::kAlone ? 1.1 : 1) * ceil_div(tiles, multiprocessors);
}

// How many blocks the GPU runs at once.
[[nodiscard]] cudaError_t count_resident_blocks(Teamwork teamwork, int multiprocessors, int& blocks);

// `most_blocks` is a whole number of clusters. With groups, the blocks work alone.
[[nodiscard]] cudaError_t multiply_by_wgmma(const GemmOperands& operands, Teamwork teamwork, int most_blocks,
                                            Queue queue);

}  // namespace quire::cuda
