#include "kernels/cuda/gemm_fp8.h"

#include <algorithm>
#include <cmath>

namespace quire::cuda {
namespace {

// As wgmma_tiles(). The two widest need two warpgroups, and a share of a multicast must lie together.
std::vector<Fp8Tile> make_fp8_wgmma_tiles() {
  std::vector<Fp8Tile> tiles;
  const auto add = [&](Fp8Tile tile, int shared_bytes) {
    tile.panels = fp8_panels(tile.outputs);
    tile.scale_bytes =
        round_up(weight_scale_bytes(tile) + tile.panels * scaled_rows(tile) * 4, Fp8Tile::kAlignment);
    tile.stages = (shared_bytes - Fp8Tile::kSpareBytes) / tile.stage_bytes();
    if (tile.stages >= 4) tiles.push_back(tile);
  };
  for (const int outputs : kFp8WgmmaWidths) {
    if (outputs <= 128) {
      for (const int rows : {8, 16, 32}) {
        if (rows <= outputs / 2) add({rows, outputs}, kHalfSharedBytes);
      }
      for (const int rows : {8, 16, 32, 64}) add({rows, outputs}, kWholeSharedBytes);
    }
    add({128, outputs}, kWholeSharedBytes);
    if (outputs >= 128) {
      add({.rows = 128, .outputs = outputs, .cluster_down = 2}, kWholeSharedBytes);
      add({.rows = 128, .outputs = outputs, .cluster_across = 2}, kWholeSharedBytes);
    }
  }
  return tiles;
}

}  // namespace

std::span<const Fp8Tile> fp8_tiles(Fp8Arithmetic arithmetic) {
  static const std::vector<Fp8Tile> of_wgmma = make_fp8_wgmma_tiles();
  return arithmetic == Fp8Arithmetic::kWgmma ? std::span<const Fp8Tile>(of_wgmma) : kFp8MmaTiles;
}

// Loads and products both take half the time of 16-bit ones.
double estimated_cost(const Fp8Tile& tile, const GemmOperands& operands, int multiprocessors) {
  return estimated_cost(tile, operands.tiles_down(tile.rows) * tile.rows, operands.outputs, multiprocessors);
}

const Fp8Tile& choose_fp8_tile(const GemmOperands& operands, int multiprocessors, int group_rows) {
  return *std::ranges::min_element(fp8_tiles(operands.fp8), {}, [&](const Fp8Tile& tile) {
    const bool serves = tile.cluster_blocks() == 1 && tile.rows >= group_rows;
    return serves ? estimated_cost(tile, operands, multiprocessors) : HUGE_VAL;
  });
}

cudaError_t multiply_fp8(const GemmOperands& operands, const Fp8Tile& tile, int most_blocks, Queue queue) {
  if (operands.rows == 0) return cudaSuccess;
  return operands.fp8 == Fp8Arithmetic::kWgmma ? multiply_fp8_by_wgmma(operands, tile, most_blocks, queue)
                                               : multiply_fp8_by_mma(operands, tile, queue);
}

}  // namespace quire::cuda
