#include "kernels/cuda/gemm_tiles.h"

#include <algorithm>
#include <climits>

#include "kernels/cuda/sizes.h"

namespace quire::cuda {

// The best tile is the one that makes the busiest multiprocessor load the least: even at the largest, loads
// from L2 take about as long as the arithmetic. A tie goes to the smaller tile, which wastes less on padding.
// A quantized row counts as a plain one, since unpacking takes the time that loading it saves.
int choose_gemm_tile(WeightFormat format, int rows, int outputs, int multiprocessors, int max_shared_bytes) {
  const auto rows_loaded = [&](const GemmTile& tile) {
    if (tile.format != format || tile.shared_bytes() > max_shared_bytes) return INT_MAX;
    const int blocks = ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs);
    return ceil_div(blocks, multiprocessors) * (tile.rows + tile.outputs);
  };
  return static_cast<int>(std::ranges::min_element(kGemmTiles, {}, rows_loaded) - kGemmTiles.begin());
}

}  // namespace quire::cuda
