// The GEMM of quantized_gemm.h on Hopper, by TMA and wgmma.
//
// Promises  The order of quantized_gemm.h, with one wgmma for each mma.sync. NVIDIA does not promise that the
//           two instructions round alike, so the backend compares them before it uses this kernel.
// Bound by  Unpacking for few rows, tensor cores for many.
#pragma once

#include <vector>

#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/cuda/quantized_gemm.h"

namespace quire::cuda {

// What the blocks of a cluster do. The value is their number.
enum class Teamwork {
  kAlone = 1,
  // They stand side by side and get `in` by multicast, which is most of what tall tiles read from L2.
  kSharedRows = 2,
  kChainEach = kChains,  // They share one tile, for a GEMM of fewer tiles than multiprocessors.
};

// Its shared memory holds as many stages as fit, the sums of the chains so far, and the stages' mbarriers.
struct QuantizedWgmmaTile {
  static constexpr int kOutputs = 2 * kWgmmaRows;
  static constexpr int kMostRows = 128;  // With more, those sums would leave no room for stages.
  static constexpr int kRowFloats = kOutputs + kStagedPadding;

  int rows = kMostRows;
  Teamwork teamwork = Teamwork::kAlone;
  int shared_bytes = kWholeSharedBytes;

  constexpr int cluster_blocks() const { return static_cast<int>(teamwork); }
  constexpr int blocks_of_multiprocessor() const { return kWholeSharedBytes / shared_bytes; }
  constexpr int in_bytes() const { return rows * kBrickInputs * 2; }
  constexpr int totals_bytes() const { return rows * kRowFloats * int{sizeof(float)}; }
  constexpr int stage_bytes(const BrickLayout& layout) const {
    return in_bytes() + round_up(kOutputs / kPanelOutputs * layout.bytes, WgmmaTile::kAlignment);
  }
  constexpr int stages(const BrickLayout& layout) const {
    return std::min((shared_bytes - totals_bytes() - WgmmaTile::kSpareBytes) / stage_bytes(layout),
                    +WgmmaTile::kMostStages);
  }
};

// Those that have enough stages for the scheme.
std::vector<QuantizedWgmmaTile> quantized_wgmma_tiles(const Scheme& scheme);

// An estimate of the busiest multiprocessor's time, which only says which tiles are worth timing.
double estimated_cost(const QuantizedWgmmaTile& tile, int rows, int outputs, int multiprocessors);

// How many blocks the GPU runs at once.
[[nodiscard]] cudaError_t count_resident_blocks(const QuantizedWgmmaTile& tile, int multiprocessors,
                                                int& blocks);

// `most_blocks` is a whole number of clusters. With groups, the blocks work alone.
[[nodiscard]] cudaError_t multiply_by_wgmma(const GemmOperands& operands, const QuantizedWgmmaTile& tile,
                                            int most_blocks, Queue queue);

}  // namespace quire::cuda
