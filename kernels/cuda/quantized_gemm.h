// The GEMM of gemm.h for a weight in bricks.
//
// Promises  A weight is widened to the inputs' type in registers, as by reference::widen. Brick i of a panel
//           goes to FP32 sum i % kChains, in ascending order and 16 inputs at a time, and the result is 0 +
//           those sums, in order. Every tile keeps to that, so the bits depend on neither the tile nor the
//           other rows of the batch.
// Bound by  The weight's bytes for few rows, tensor cores for many.
#pragma once

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_tiles.h"

namespace quire::cuda {

// The weight is the tall operand, so a lane's sums lie down a column of the result. They are transposed
// through shared memory: [row][outputs + kStagedPadding] floats, which has no bank conflicts.
inline constexpr int kStagedPadding = 4;

// multiply() calls it.
[[nodiscard]] cudaError_t multiply_quantized(const GemmOperands& operands, const GemmTile& tile, Queue queue);

}  // namespace quire::cuda
