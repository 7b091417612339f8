// The epilogue of the wgmma GEMM, straight from registers. Four lanes share a row: each has two neighbouring
// sums in every block of 8 columns.
#pragma once

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/ptx.cuh"

namespace quire::cuda {

// The four lanes transpose their pairs of four blocks, so that each stores a whole block in 16 bytes.
template <typename T, int kBlocks>
__device__ void store_pairs(std::uint32_t (&pairs)[kBlocks], T* out, int columns_left) {
  const int lane = threadIdx.x % 4;
#pragma unroll
  for (int block = 0; block + 4 <= kBlocks; block += 4) {
    std::uint32_t* const four = pairs + block;
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
#pragma unroll
      for (int low = 0; low < 4; ++low) {
        if (low & bit) continue;
        const std::uint32_t got = __shfl_xor_sync(kWholeWarp, lane & bit ? four[low] : four[low + bit], bit);
        four[low] = lane & bit ? got : four[low];
        four[low + bit] = lane & bit ? four[low + bit] : got;
      }
    }
    const int column = (block + lane) * 8;
    if (column < columns_left) *reinterpret_cast<uint4*>(out + column) = {four[0], four[1], four[2], four[3]};
  }
#pragma unroll
  for (int block = kBlocks / 4 * 4; block < kBlocks; ++block) {
    if (block * 8 < columns_left)
      *reinterpret_cast<std::uint32_t*>(out + block * 8 + lane * 2) = pairs[block];
  }
}

template <int kBlocks>
__device__ void add_bias(float (&sums)[kBlocks][4], const GemmOperands& operands, int expert,
                         int first_output) {
  const bool gated = operands.output == GemmOutput::kGated;
  const int first = (gated ? first_output / 2 : first_output) + threadIdx.x % 4 * 2;
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int part = gated && block >= kBlocks / 2 ? 1 : 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float bias = operands.bias_at(expert, part, first + (block - part * kBlocks / 2) * 8 + i);
      sums[block][i] += bias;
      sums[block][2 + i] += bias;
    }
  }
}

// The lane's sums are of `first_row` and the row 8 below. The first half of a gated tile's blocks is the
// gate.
template <typename T, int kBlocks>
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
          return activate(operands.activation, sum(block, i), sum(block + kBlocks / 2, i));
        };
        pairs[block] = round_pair<T>(gated(0), gated(1));
      }
      store_pairs(pairs, static_cast<T*>(operands.out) + start + first_output / 2, outputs_left / 2);
    }
  }
}

}  // namespace quire::cuda
