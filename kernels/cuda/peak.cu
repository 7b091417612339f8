#include <algorithm>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/peak.h"
#include "kernels/sampling.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpThreads;
constexpr int kThreadLoads = kReadBlockBytes / kThreads / sizeof(uint4);  // All in flight at once.

__global__ void fill_kernel(__nv_bfloat16* array, std::int64_t count, std::uint64_t seed) {
  constexpr float kWidth = 3.4641f;  // The square root of 12.
  for (std::int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    array[i] = kWidth * (uniform_noise(mix_bits(seed) + i, 0) - 0.5f);
  }
}

__global__ void read_kernel(const uint4* memory, std::uint32_t* digests) {
  const uint4* const own = memory + std::int64_t{blockIdx.x} * kThreads * kThreadLoads + threadIdx.x;
  std::uint32_t digest = 0;
#pragma unroll
  for (int load = 0; load < kThreadLoads; ++load) {
    const uint4 words = own[load * kThreads];
    digest ^= words.x ^ words.y ^ words.z ^ words.w;
  }
  __shared__ std::uint32_t of_warp[kWarps];
  digest = __reduce_xor_sync(kWholeWarp, digest);
  if (threadIdx.x % kWarpThreads == 0) of_warp[threadIdx.x / kWarpThreads] = digest;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < kWarps; ++warp) digest ^= of_warp[warp];
  digests[blockIdx.x] = digest;
}

}  // namespace

cudaError_t fill_random(void* array, std::int64_t count, std::uint64_t seed, cudaStream_t stream) {
  constexpr std::int64_t kMostBlocks = 4096;
  const dim3 blocks(std::min((count + kThreads - 1) / kThreads, kMostBlocks));
  return launch(fill_kernel, {blocks, kThreads, stream}, static_cast<__nv_bfloat16*>(array), count, seed);
}

cudaError_t read_memory(const void* memory, std::int64_t bytes, std::uint32_t* digests, cudaStream_t stream) {
  const dim3 blocks(bytes / kReadBlockBytes);
  return launch(read_kernel, {blocks, kThreads, stream}, static_cast<const uint4*>(memory), digests);
}

}  // namespace quire::cuda
