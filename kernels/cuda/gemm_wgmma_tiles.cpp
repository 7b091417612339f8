#include <algorithm>

#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/cuda/quantized_wgmma.h"
#include "kernels/rounding.h"

namespace quire::cuda {
namespace {

// One thread starts all of a block's copies, and keeps up with memory if each stage has this much.
constexpr int kLeastStageBytes = 14 << 10;
constexpr int kLeastStages = 4;

// Such a stage also holds all that wgmma reads: 64 rows from the start of any panel of `in`. A share of a
// multicast must lie together, so a cluster's stages have one panel.
WgmmaTile with_stages(WgmmaTile tile, int shared_bytes) {
  if (tile.cluster_blocks() == 1) tile.panels = ceil_div(kLeastStageBytes, tile.stage_bytes());
  tile.stages =
      std::min((shared_bytes - WgmmaTile::kSpareBytes) / tile.stage_bytes(), +WgmmaTile::kMostStages);
  return tile;
}

}  // namespace

// Few rows are bound by memory. They either leave room for the next kernel to fetch its weights, or fetch
// twice as much themselves while the kernel ahead runs. Many are bound by L2 or the tensor cores, and take
// all of shared memory, and multicast.
const std::vector<WgmmaTile>& wgmma_tiles() {
  static const auto tiles = [] {
    std::vector<WgmmaTile> all;
    for (const int outputs : kWgmmaWidths) {
      for (const int rows : {8, 16, 32, 64}) all.push_back(with_stages({rows, outputs}, kHalfSharedBytes));
      for (const int rows : {8, 16, 32}) all.push_back(with_stages({rows, outputs}, kWholeSharedBytes));
      for (const int rows : {64, 128}) {
        for (const auto& [down, across] : {std::pair(1, 1), {2, 1}, {1, 2}}) {
          const WgmmaTile tile{
              .rows = rows, .outputs = outputs, .cluster_down = down, .cluster_across = across};
          all.push_back(with_stages(tile, kWholeSharedBytes));
        }
      }
    }
    std::erase_if(all, [](const WgmmaTile& tile) { return tile.stages < kLeastStages; });
    return all;
  }();
  return tiles;
}

// In the time that it takes to load one row of an operand, the tensor cores make about 80 sums. Multicast
// halves the reads from L2, but not the writes to shared memory.
double estimated_cost(const WgmmaTile& tile, int rows, int outputs, int multiprocessors) {
  const auto loaded = [](int lines, int sharers) { return sharers > 1 ? 0.9 * lines : lines; };
  const int blocks = ceil_div(rows, tile.rows * tile.cluster_down) *
                     ceil_div(outputs, tile.outputs * tile.cluster_across) * tile.cluster_blocks();
  const double loads =
      loaded(std::min(tile.rows, rows), tile.cluster_across) + loaded(tile.outputs, tile.cluster_down);
  return ceil_div(blocks, multiprocessors) *
         std::max(loads, tile.consumers() * kWgmmaRows * tile.outputs / 80.0);
}

// As for plain weights, short tiles leave room for a second block, of this kernel or the next.
std::vector<QuantizedWgmmaTile> quantized_wgmma_tiles(const Scheme& scheme) {
  std::vector<QuantizedWgmmaTile> tiles;
  for (const Teamwork teamwork : {Teamwork::kAlone, Teamwork::kSharedRows, Teamwork::kChainEach}) {
    for (const int rows : {8, 16, 32, 64}) {
      if (teamwork != Teamwork::kSharedRows) tiles.push_back({rows, teamwork, kHalfSharedBytes});
    }
    for (const int rows : {64, 128}) tiles.push_back({rows, teamwork, kWholeSharedBytes});
  }
  std::erase_if(tiles, [&](const QuantizedWgmmaTile& tile) { return tile.stages(BrickLayout(scheme)) < 3; });
  return tiles;
}

// Unpacking a weight takes about as long as multiplying it by 64 rows, and sharing a tile costs a tenth of
// it.
double estimated_cost(const QuantizedWgmmaTile& tile, int rows, int outputs, int multiprocessors) {
  const int parts = tile.teamwork == Teamwork::kChainEach ? kChains : 1;
  const int blocks = ceil_div(rows, tile.rows) * ceil_div(outputs, QuantizedWgmmaTile::kOutputs) * parts;
  const double share = parts > 1 ? 1.1 / parts : 1;
  return ceil_div(blocks, multiprocessors) * share * (tile.rows + 64);
}

}  // namespace quire::cuda
