#include "kernels/cuda/gemm_tiles.h"

#include <algorithm>
#include <climits>

#include "kernels/cuda/sizes.h"

namespace quire::cuda {

// The rows that it loads: even at the largest tile, loads from L2 take about as long as the arithmetic. A
// quantized row counts as a plain one, since unpacking takes the time that loading it saves.
int estimated_cost(const GemmTile& tile, int rows, int outputs, int multiprocessors) {
  const int blocks = ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs);
  return ceil_div(blocks, multiprocessors) * (tile.rows + tile.outputs);
}

// A tie goes to the smaller tile, which wastes less on padding.
int choose_gemm_tile(const std::optional<Scheme>& scheme, int rows, int outputs, int multiprocessors,
                     int max_shared_bytes) {
  const auto cost = [&](const GemmTile& tile) {
    return tile.serves(scheme, max_shared_bytes) ? estimated_cost(tile, rows, outputs, multiprocessors)
                                                 : INT_MAX;
  };
  return static_cast<int>(std::ranges::min_element(kGemmTiles, {}, cost) - kGemmTiles.begin());
}

}  // namespace quire::cuda
