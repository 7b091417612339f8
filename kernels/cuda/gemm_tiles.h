// The tiles of the portable GEMM, and the choice among them. The choice affects speed alone.
#pragma once

#include <array>

#include "kernels/cuda/gemm.h"

namespace quire::cuda {

// A quantized weight's sums are cut into so many chains, which few rows give to different warps. With one,
// 4,096 outputs would leave half of an H100's schedulers without a warp, and unpacking would be slower than
// memory.
inline constexpr int kChains = 4;

inline constexpr int kStageAlignment = 256;  // So that an address can be swizzled after the stage's is added.

// A block makes rows x outputs sums. Its operands arrive in stages of `inputs` columns.
struct GemmTile {
  int rows;
  int outputs;
  int inputs;
  int stages;
  int warps_down;    // The warps form a grid over the rows
  int warps_across;  // and the outputs.
  bool quantized =
      false;  // Then it has as many of its stages as fit, and a grid of warps for each of chains().

  constexpr int chains() const { return inputs / kBrickInputs; }
  constexpr int row_bytes() const { return inputs * 2; }
  constexpr int stage_bytes(const std::optional<Scheme>& scheme = {}) const {
    if (!scheme) return (rows + outputs) * row_bytes();
    return rows * row_bytes() +
           round_up(outputs / kPanelOutputs * panel_bytes(BrickLayout(*scheme), inputs), kStageAlignment);
  }
  constexpr bool serves(const std::optional<Scheme>& scheme, int max_shared_bytes) const {
    return quantized == scheme.has_value() &&
           (quantized ? 2 : stages) * stage_bytes(scheme) <= max_shared_bytes;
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

inline constexpr int kMostQuantizedStages = 4;

// A warp that takes all chains has two panels. With one, loading `in` would take as long as the tensor cores.
constexpr int warp_panels(int chains) { return chains > 1 ? 1 : 2; }

// The most rows of a warp that takes one chain, and of one that takes them all.
inline constexpr int kFewWarpRows = 32;
inline constexpr int kManyWarpRows = 64;

constexpr GemmTile quantized_tile(int rows, int outputs, int chains, int stages = kMostQuantizedStages) {
  return {.rows = rows,
          .outputs = outputs,
          .inputs = chains * kBrickInputs,
          .stages = stages,
          .warps_down = ceil_div(rows, chains > 1 ? kFewWarpRows : kManyWarpRows),
          .warps_across = outputs / kPanelOutputs / warp_panels(chains),
          .quantized = true};
}

// The first keeps 27 KiB of int4 in flight. The tall ones have three stages, so that two blocks of four warps
// can share a multiprocessor.
inline constexpr std::array kQuantizedTiles{quantized_tile(8, 32, kChains),  quantized_tile(16, 32, kChains),
                                            quantized_tile(16, 64, kChains), quantized_tile(32, 32, kChains),
                                            quantized_tile(32, 64, kChains), quantized_tile(32, 128, 1),
                                            quantized_tile(64, 128, 1, 3),   quantized_tile(128, 128, 1, 3)};

inline constexpr auto kGemmTiles = [] {
  std::array<GemmTile, kPlainTiles.size() + kQuantizedTiles.size()> tiles{};
  std::ranges::copy(kQuantizedTiles, std::ranges::copy(kPlainTiles, tiles.begin()).out);
  return tiles;
}();

// Blocks go down a band of this many tiles before they move across. At the largest tile, those that run
// together then cover a square of the result, and share the most of their operands in L2.
inline constexpr int kBandTiles = 16;

constexpr Corner corner_of_block(const GemmOperands& operands, const GemmTile& tile, unsigned block) {
  const int band_blocks = kBandTiles * ceil_div(operands.outputs, tile.outputs);
  const int first = static_cast<int>(block / band_blocks) * kBandTiles;
  const int height = std::min(+kBandTiles, operands.tiles_down(tile.rows) - first);
  const int index = static_cast<int>(block % band_blocks);
  return {(first + index % height) * tile.rows, index / height * tile.outputs};
}

// An estimate of the busiest multiprocessor's time.
int estimated_cost(const GemmTile& tile, int rows, int outputs, int multiprocessors);

// The cheapest by that estimate, as an index into kGemmTiles. `max_shared_bytes` is the most that the GPU
// allows a block.
int choose_gemm_tile(const std::optional<Scheme>& scheme, int rows, int outputs, int multiprocessors,
                     int max_shared_bytes);

}  // namespace quire::cuda
