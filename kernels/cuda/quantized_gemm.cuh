// The epilogue that the kernels of quantized_gemm.h share.
#pragma once

#include "kernels/cuda/brick_fragments.cuh"
#include "kernels/cuda/curve.cuh"
#include "kernels/cuda/quantized_gemm.h"

namespace quire::cuda {

// Of sum `index` of a result of mma.sync, from its corner.
__device__ inline int staged_offset(int index, int stride) {
  return (threadIdx.x % 4 * 2 + index % 2) * stride + threadIdx.x % kWarpThreads / 4 + index / 2 * 8;
}

// The tile's rows from first_row on, in steps of row_step, at the four outputs from `output` on. read(row)
// gives their sums.
template <typename T, typename Read>
__device__ void store_rows(const GemmOperands& operands, int expert, Corner corner, int output, int first_row,
                           int row_step, int end_row, Read read) {
  output += corner.output;
  if (output >= operands.outputs) return;
  const bool gated = operands.output == GemmOutput::kGated;
  float bias[4] = {};
  if (operands.bias) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bias[i] = operands.bias_at(expert, gated ? i % 2 : 0, gated ? (output + i) / 2 : output + i);
    }
  }
#pragma unroll 2
  for (int row = first_row; row < end_row; row += row_step) {
    Pack<float, 4> sums = read(row);
    for (int i = 0; i < 4; ++i) sums.elements[i] += bias[i];
    if (operands.nonlinearity) apply_curve(*operands.nonlinearity, sums.elements);
    const std::int64_t start = std::int64_t{corner.row + row} * operands.out_stride();
    if (operands.output == GemmOutput::kFloat32) {
      sums.store(static_cast<float*>(operands.out) + start + output);
    } else if (gated) {
      *reinterpret_cast<std::uint32_t*>(static_cast<T*>(operands.out) + start + output / 2) = round_pair<T>(
          activate(operands.activation, sums[0], sums[1]), activate(operands.activation, sums[2], sums[3]));
    } else {
      *reinterpret_cast<uint2*>(static_cast<T*>(operands.out) + start + output) = {
          round_pair<T>(sums[0], sums[1]), round_pair<T>(sums[2], sums[3])};
    }
  }
}

}  // namespace quire::cuda
