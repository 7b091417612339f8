// The tiles of the portable GEMM, and the choice among them. The choice affects speed alone.
#pragma once

#include <array>

#include "kernels/cuda/bricks.h"

namespace quire::cuda {

// A block makes rows x outputs sums. Its operands arrive in stages of `inputs` columns.
struct GemmTile {
  int rows;
  int outputs;
  int inputs;
  int stages;
  int warps_down;    // The warps form a grid over the rows
  int warps_across;  // and the outputs.
  WeightFormat format = WeightFormat::kPlain;

  constexpr int row_bytes() const { return inputs * 2; }
  constexpr int stage_bytes() const {
    if (format == WeightFormat::kPlain) return (rows + outputs) * row_bytes();
    return rows * row_bytes() + outputs / kPanelOutputs * panel_bytes(format, inputs);
  }
  constexpr int shared_bytes() const { return stages * stage_bytes(); }
  constexpr bool serves(WeightFormat weights, int max_shared_bytes) const {
    return format == weights && shared_bytes() <= max_shared_bytes;
  }
};

// Few rows get their parallelism from narrow tiles and many stages, not from splitting the sums. 4,096
// outputs make 128 blocks with 40 KiB of weights in flight each, where 3 TB/s at 700 ns needs 16 KiB. At that
// rate a link of a chain has 77 cycles, which is about twice the latency of mma.sync.
// Widths of 48, 96 and 192 divide 6,144 and 12,288 outputs evenly among the multiprocessors.
// All but the last two fit the 99 KiB that sm86 and sm89 allow a block.
inline constexpr std::array<GemmTile, 11> kPlainTiles{{
    {.rows = 16, .outputs = 32, .inputs = 128, .stages = 6, .warps_down = 1, .warps_across = 4},
    {.rows = 32, .outputs = 32, .inputs = 128, .stages = 6, .warps_down = 2, .warps_across = 2},
    {.rows = 64, .outputs = 32, .inputs = 128, .stages = 4, .warps_down = 2, .warps_across = 2},
    {.rows = 32, .outputs = 64, .inputs = 128, .stages = 4, .warps_down = 1, .warps_across = 4},
    {.rows = 64, .outputs = 48, .inputs = 64, .stages = 7, .warps_down = 2, .warps_across = 2},
    {.rows = 64, .outputs = 64, .inputs = 64, .stages = 6, .warps_down = 2, .warps_across = 2},
    {.rows = 64, .outputs = 96, .inputs = 64, .stages = 4, .warps_down = 2, .warps_across = 2},
    {.rows = 64, .outputs = 128, .inputs = 64, .stages = 4, .warps_down = 1, .warps_across = 4},
    {.rows = 128, .outputs = 128, .inputs = 64, .stages = 3, .warps_down = 2, .warps_across = 2},
    {.rows = 128, .outputs = 192, .inputs = 64, .stages = 4, .warps_down = 2, .warps_across = 4},
    {.rows = 128, .outputs = 256, .inputs = 64, .stages = 3, .warps_down = 2, .warps_across = 4},
}};

// For each quantized format. A stage has 32 bricks, so the narrowest keep 22 KiB of int4 in flight. With 16
// rows, shared memory takes longer to supply `in` than an H100's memory to supply int4, so there is one of 8.
// A group's operands and sums take the registers that a wider tile would need. All fit in 99 KiB.
inline constexpr std::array<GemmTile, 6> kQuantizedTiles{{
    {.rows = 8, .outputs = 32, .inputs = 256, .stages = 6, .warps_down = 1, .warps_across = 4},
    {.rows = 16, .outputs = 32, .inputs = 256, .stages = 6, .warps_down = 1, .warps_across = 4},
    {.rows = 16, .outputs = 64, .inputs = 128, .stages = 6, .warps_down = 1, .warps_across = 4},
    {.rows = 32, .outputs = 64, .inputs = 128, .stages = 6, .warps_down = 1, .warps_across = 4},
    {.rows = 64, .outputs = 128, .inputs = 64, .stages = 6, .warps_down = 1, .warps_across = 4},
    {.rows = 128, .outputs = 128, .inputs = 64, .stages = 4, .warps_down = 2, .warps_across = 4},
}};

inline constexpr auto kGemmTiles = [] {
  std::array<GemmTile, kPlainTiles.size() + 2 * kQuantizedTiles.size()> tiles{};
  std::size_t count = 0;
  for (const GemmTile& tile : kPlainTiles) tiles[count++] = tile;
  for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt4}) {
    for (GemmTile tile : kQuantizedTiles) {
      tile.format = format;
      tiles[count++] = tile;
    }
  }
  return tiles;
}();

// An estimate of the busiest multiprocessor's time.
int estimated_cost(const GemmTile& tile, int rows, int outputs, int multiprocessors);

// The cheapest by that estimate, as an index into kGemmTiles. `max_shared_bytes` is the most that the GPU
// allows a block.
int choose_gemm_tile(WeightFormat format, int rows, int outputs, int multiprocessors, int max_shared_bytes);

}  // namespace quire::cuda
