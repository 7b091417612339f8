// Kernels for measuring what a GPU can do at best.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace quire::cuda {

// Uniform bfloat16 values of variance 1. Tensor cores draw less power on zeros, and would seem faster.
[[nodiscard]] cudaError_t fill_random(void* array, std::int64_t count, std::uint64_t seed,
                                      cudaStream_t stream);

inline constexpr int kReadBlockBytes = 32 << 10;

// Reads `bytes`, a multiple of kReadBlockBytes. digests[i] becomes the XOR of the 32-bit words of block i,
// which keeps the compiler from dropping a load.
[[nodiscard]] cudaError_t read_memory(const void* memory, std::int64_t bytes, std::uint32_t* digests,
                                      cudaStream_t stream);

}  // namespace quire::cuda
