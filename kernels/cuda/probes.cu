#include "kernels/cuda/common.cuh"
#include "kernels/cuda/probes.h"
#include "kernels/cuda/sizes.h"
#include "kernels/sampling.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kValues = 4;  // Which one hash gives, at 16 bits each.

LaunchShape grid_for(std::int64_t threads, cudaStream_t stream) {
  return {dim3((threads + kThreads - 1) / kThreads), kThreads, stream};
}

__device__ std::int64_t thread_index() { return std::int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// A sign, 10 bits of fraction, and 5 that mostly give an exponent from -7 to 0. As in a model, a few values
// are zero and a few stand out.
__device__ float value_of(std::uint32_t bits) {
  const int kind = bits >> 10 & 31;
  const int exponent = kind == 0 ? 2 : kind % 8 - 7;
  return kind >= 30 ? 0
                    : __uint_as_float((bits & 0x8000) << 16 | (127 + exponent) << 23 | (bits & 0x3FF) << 13);
}

template <typename T>
__global__ void fill_packs(GemmOperand operand, int lines, int line_packs, T* out) {
  const std::int64_t index = thread_index();
  const std::int64_t line = index / line_packs;
  if (line >= lines) return;
  const bool is_in = operand == GemmOperand::kIn;
  const bool repeats = index % line_packs >= line_packs / 2 && (is_in || mix_bits(line) % 2 == 0);
  const std::uint64_t bits = mix_bits(2 * (repeats ? index - line_packs / 2 : index) + is_in + 1);
  const float factor = (repeats && is_in ? -1 : 1) * (line % 16 == 7 ? 0x1p-15f : 1);
  Pack<T, kValues> pack;
  for (int i = 0; i < kValues; ++i) pack.set(i, value_of(bits >> 16 * i) * factor);
  pack.store(out + index * kValues);
}

__global__ void compare_packs(const uint4* a, const uint4* b, std::int64_t packs, int* flag) {
  const std::int64_t index = thread_index();
  if (index >= packs) return;
  const uint4 x = a[index];
  const uint4 y = b[index];
  if (x.x != y.x || x.y != y.y || x.z != y.z || x.w != y.w) *flag = 1;
}

}  // namespace

cudaError_t fill_random(GemmOperand operand, ElementType type, int lines, int inputs, void* out,
                        cudaStream_t stream) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(fill_packs<T>, grid_for(std::int64_t{lines} * inputs / kValues, stream), operand, lines,
                  inputs / kValues, static_cast<T*>(out));
  });
}

cudaError_t flag_differences(const void* a, const void* b, std::int64_t bytes, int* flag,
                             cudaStream_t stream) {
  const std::int64_t packs = bytes / sizeof(uint4);
  return launch(compare_packs, grid_for(packs, stream), static_cast<const uint4*>(a),
                static_cast<const uint4*>(b), packs, flag);
}

bool kernels_can_overlap() {
  cudaFuncAttributes built{};
  return cudaFuncGetAttributes(&built, compare_packs) == cudaSuccess &&
         built.ptxVersion >= kFirstPtxWithOverlap;
}

}  // namespace quire::cuda
