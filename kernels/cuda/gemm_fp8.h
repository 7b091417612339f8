// The GEMM of gemm.h in FP8 arithmetic: `in` is Fp8Rows, and the weight is bricks of E4M3.
//
// Promises  Tensor cores keep few bits of an FP8 sum, so they sum each run of 128 inputs alone, from zero, in
//           four instructions. An fma then adds that times the product of its two scales to an FP32 sum, in
//           ascending order. A weight's scale that serves its whole row multiplies the finished sum instead.
//           Every tile keeps to that, so the bits depend on neither the tile nor the other rows. They do
//           depend on the instruction. One launch, no scratch memory, no host sync.
// Bound by  The weight's bytes for few rows, tensor cores for many. On Hopper, promoting a run takes a
//           quarter of the time of its products with one scale, and over half with two, so two warpgroups
//           take turns. References: reference::round_to_fp8, linear.
#pragma once

#include <span>

#include "kernels/cuda/fp8_rows.h"
#include "kernels/cuda/gemm_wgmma.h"

namespace quire::cuda {

constexpr bool suits_fp8(const std::optional<Scheme>& scheme) {
  return scheme && scheme->encoding.code == Code::kE4M3 && scheme->group_size % kBrickInputs == 0;
}

// What a weight is multiplied by on a GPU that has `arithmetic`.
constexpr Fp8Arithmetic arithmetic_for(const std::optional<Scheme>& scheme, Fp8Arithmetic arithmetic) {
  return suits_fp8(scheme) ? arithmetic : Fp8Arithmetic::kNone;
}

// A panel is a run of inputs. After the codes, a stage has the weight's scales as they lie in their bricks,
// [panel][16 outputs][line], and then those of the rows.
using Fp8Tile = WgmmaTile;

// In the room of float32 ones.
constexpr int weight_scale_bytes(const Fp8Tile& tile) { return tile.panels * tile.outputs * 4; }

// Each has a kernel. A narrow tile multiplies several panels at once, which hides wgmma's latency.
inline constexpr int kFp8WgmmaWidths[] = {32, 64, 128, 192, 256};
constexpr int fp8_panels(int outputs) { return outputs < 128 ? 128 / outputs : 1; }

// TMA starts at a multiple of 16 bytes, and a group at any row, so a stage has the scales of four more rows.
constexpr int scaled_rows(const Fp8Tile& tile) { return tile.rows + 4; }

constexpr Fp8Tile fp8_mma_tile(int rows, int outputs, int stages) {
  return {.rows = rows, .outputs = outputs, .stages = stages, .scale_bytes = (rows + outputs) * 4};
}

// All fit the 99 KiB that Ada allows a block.
inline constexpr Fp8Tile kFp8MmaTiles[] = {fp8_mma_tile(16, 32, 6), fp8_mma_tile(64, 64, 4),
                                           fp8_mma_tile(128, 128, 3)};

std::span<const Fp8Tile> fp8_tiles(Fp8Arithmetic arithmetic);

double estimated_cost(const Fp8Tile& tile, const GemmOperands& operands, int multiprocessors);

// The cheapest by that estimate that has no clusters, and holds a group of `group_rows`.
const Fp8Tile& choose_fp8_tile(const GemmOperands& operands, int multiprocessors, int group_rows = 0);

// `tile` is one of fp8_tiles(operands.fp8), and `most_blocks` as in multiply_by_wgmma.
[[nodiscard]] cudaError_t multiply_fp8(const GemmOperands& operands, const Fp8Tile& tile, int most_blocks,
                                       Queue queue);

// It calls one of these.
[[nodiscard]] cudaError_t multiply_fp8_by_mma(const GemmOperands& operands, const Fp8Tile& tile, Queue queue);
[[nodiscard]] cudaError_t multiply_fp8_by_wgmma(const GemmOperands& operands, const Fp8Tile& tile,
                                                int most_blocks, Queue queue);

}  // namespace quire::cuda
