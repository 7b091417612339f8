// The GEMM of gemm.h on Hopper, for plain weights, by TMA and wgmma.
//
// Promises  Each sum is the chain of gemm.h, with one wgmma for each link. NVIDIA does not promise that the
//           two instructions round alike, so the backend compares them before it uses a tile.
#pragma once

#include <vector>

#include "kernels/cuda/gemm.h"

namespace quire::cuda {

// Operands arrive in panels of this many inputs, whose rows fill TMA's widest swizzle.
inline constexpr int kPanelInputs = 64;
inline constexpr int kPanelRowBytes = kPanelInputs * 2;
inline constexpr int kWgmmaRows = 64;

// A tile's width is part of the instruction, so each has a kernel. All else about a tile is a run-time value.
// 48, 96 and 192 divide 6,144 and 12,288 outputs evenly among 132 multiprocessors, and 112 and 224 do so for
// 28,672.
inline constexpr int kWgmmaWidths[] = {32, 48, 64, 96, 112, 128, 192, 224, 256};

// Shared memory for one block on a multiprocessor, or for a block and one of the next kernel's.
inline constexpr int kWholeSharedBytes = 226 << 10;
inline constexpr int kHalfSharedBytes = 112 << 10;

// A block makes rows x outputs sums. The blocks of a cluster share their operands by multicast: those above
// each other the weight, and those side by side the rows.
struct WgmmaTile {
  static constexpr int kMostStages = 16;
  static constexpr int kAlignment = 1024;                               // The swizzle's period.
  static constexpr int kSpareBytes = kAlignment + 2 * kMostStages * 8;  // For two mbarriers a stage.

  int rows = 0;
  int outputs = 0;
  int panels = 1;  // In a stage, which holds those of `in` and then the weight's.
  int stages = 0;
  int cluster_down = 1;
  int cluster_across = 1;
  int scale_bytes = 0;  // At the end of a stage of FP8.

  constexpr int consumers() const { return rows > kWgmmaRows ? 2 : 1; }  // Warpgroups.
  constexpr int cluster_blocks() const { return cluster_down * cluster_across; }
  constexpr int in_bytes() const { return panels * rows * kPanelRowBytes; }
  constexpr int weight_bytes() const { return panels * outputs * kPanelRowBytes; }
  constexpr int stage_bytes() const { return in_bytes() + weight_bytes() + scale_bytes; }
  constexpr int shared_bytes() const { return stages * stage_bytes() + kSpareBytes; }
};

const std::vector<WgmmaTile>& wgmma_tiles();

// The one tile for a GEMM with groups. Lower groups are bound by memory, and gain nothing from wgmma.
inline constexpr WgmmaTile kGroupedWgmmaTile{.rows = 128, .outputs = 256, .stages = 4};

// An estimate of the busiest multiprocessor's time, which only says which tiles are worth timing.
double estimated_cost(const WgmmaTile& tile, int rows, int outputs, int multiprocessors);

constexpr bool wgmma_takes(int inputs) { return inputs % kPanelInputs == 0; }

// The blocks stay on their multiprocessors and share the tiles. This is how many of them the GPU runs at
// once.
[[nodiscard]] cudaError_t count_resident_blocks(const WgmmaTile& tile, int multiprocessors, int& blocks);

// `most_blocks` is a whole number of clusters. With groups, `tile` is kGroupedWgmmaTile.
[[nodiscard]] cudaError_t multiply_by_wgmma(const GemmOperands& operands, const WgmmaTile& tile,
                                            int most_blocks, Queue queue);

}  // namespace quire::cuda
