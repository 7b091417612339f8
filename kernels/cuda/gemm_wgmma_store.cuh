// The epilogue of the wgmma GEMM, straight from registers. Four lanes share a row: each has two neighbouring
// sums in every block of 8 columns.
#pragma once

#include "kernels/cuda/curve.cuh"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/quad_runs.cuh"

namespace quire::cuda {

// The four lanes transpose their pairs of four blocks, so that each stores a whole block in 16 bytes.
template <typename T, int kBlocks>
__device__ void store_pairs(const std::uint32_t (&pairs)[kBlocks], T* out, int columns_left) {
  const int lane = threadIdx.x % 4;
#pragma unroll
  for (int block = 0; block + 4 <= kBlocks; block += 4) {
    const Run run = transposed({pairs[block], pairs[block + 1], pairs[block + 2], pairs[block + 3]});
    const int column = (block + lane) * 8;
    if (column < columns_left) *reinterpret_cast<Run*>(out + column) = run;
  }
#pragma unroll
  for (int block = kBlocks / 4 * 4; block < kBlocks; ++block) {
    if (block * 8 < columns_left)
      *reinterpret_cast<std::uint32_t*>(out + block * 8 + lane * 2) = pairs[block];
  }
}

// Of a gated tile: the first half of its blocks is the gate, or the first of each pair of sums.
enum class GateOrder { kHalves, kAlternating };

template <GateOrder kOrder, int kBlocks>
__device__ void add_bias(float (&sums)[kBlocks][4], const GemmOperands& operands, int expert,
                         int first_output) {
  const bool gated = operands.output == GemmOutput::kGated;
  const bool in_halves = gated && kOrder == GateOrder::kHalves;
  const int first = (in_halves ? first_output / 2 : first_output) + threadIdx.x % 4 * 2;
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int part = in_halves && block >= kBlocks / 2 ? 1 : 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int output = first + (block - part * kBlocks / 2) * 8 + i;
      const bool alternates = gated && !in_halves;
      const float bias = operands.bias_at(expert, alternates ? i : part, alternates ? output / 2 : output);
      sums[block][i] += bias;
      sums[block][2 + i] += bias;
    }
  }
}

template <GateOrder kOrder, int kBlocks>
__device__ void finish_sums(float (&sums)[kBlocks][4], const GemmOperands& operands, int expert,
                            int first_output) {
  if (operands.bias) add_bias<kOrder>(sums, operands, expert, first_output);
  if (operands.nonlinearity) apply_curve(*operands.nonlinearity, sums);
}

// Lane t of four has columns t and t + 4 of a block, and gets 2 t and 2 t + 1.
__device__ inline std::uint32_t pair_neighbours(std::uint32_t pair) {
  const int first = threadIdx.x % 2 * 2;
  return __byte_perm(__shfl_sync(kWholeWarp, pair, first, 4), __shfl_sync(kWholeWarp, pair, first + 1, 4),
                     threadIdx.x % 4 < 2 ? 0x5410 : 0x7632);
}

// The lane's sums are of `first_row` and the row 8 below.
template <typename T, GateOrder kOrder, int kBlocks>
__device__ void store_tile(const float (&sums)[kBlocks][4], const GemmOperands& operands, int first_row,
                           int end_row, int first_output) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + half * 8;
    const int outputs_left = row < end_row ? operands.outputs - first_output : 0;
    const std::int64_t start = std::int64_t{row} * operands.out_stride();
    const auto sum = [&](int block, int i) { return sums[block][2 * half + i]; };
    if (operands.output == GemmOutput::kFloat32) {
      float* const out = static_cast<float*>(operands.out) + start + first_output + threadIdx.x % 4 * 2;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        if (block * 8 < outputs_left) Pack<float, 2>{sum(block, 0), sum(block, 1)}.store(out + block * 8);
      }
    } else if (operands.output == GemmOutput::kRounded) {
      std::uint32_t pairs[kBlocks];
#pragma unroll
      for (int block = 0; block < kBlocks; ++block)
        pairs[block] = round_pair<T>(sum(block, 0), sum(block, 1));
      store_pairs(pairs, static_cast<T*>(operands.out) + start + first_output, outputs_left);
    } else {
      std::uint32_t pairs[kBlocks / 2];
#pragma unroll
      for (int block = 0; block < kBlocks / 2; ++block) {
        const auto gated = [&](int i) {
          return kOrder == GateOrder::kHalves
                     ? activate(operands.activation, sum(block, i), sum(block + kBlocks / 2, i))
                     : activate(operands.activation, sum(2 * block + i, 0), sum(2 * block + i, 1));
        };
        pairs[block] = round_pair<T>(gated(0), gated(1));
        if constexpr (kOrder == GateOrder::kAlternating) pairs[block] = pair_neighbours(pairs[block]);
      }
      store_pairs(pairs, static_cast<T*>(operands.out) + start + first_output / 2, outputs_left / 2);
    }
  }
}

}  // namespace quire::cuda
