// The grid of the row-by-row kernels: (row, the row's packs), with a pack for each thread.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {

inline constexpr int kRowThreads = 256;

inline LaunchShape pack_grid(std::size_t rows, int packs, Queue queue) {
  return {dim3(rows, ceil_div(packs, kRowThreads)), kRowThreads, queue};
}

__device__ inline int pack_index() { return blockIdx.y * kRowThreads + threadIdx.x; }

__device__ inline std::int64_t block_row() { return blockIdx.x; }

}  // namespace quire::cuda
