#include <cuda_bf16.h>

#include "tools/gpu_bench/baseline_kernels.h"

namespace quire::bench {
namespace {

constexpr int kWarpSize = 32;
constexpr int kThreads = 256;

// Rows go 16 bytes at a time, as in a framework's kernels, so that the yardstick is a fair one.
struct alignas(16) Scores {
  __nv_bfloat16 values[kScoreUnit];
};

// In these two, a warp takes a row of `units` Scores.
__device__ std::int64_t own_row() { return std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

__global__ void mask_kernel(Scores* scores, int rows, int units, int tokens, float scale) {
  if (own_row() >= rows) return;
  Scores* row = scores + own_row() * units;
  const int position = units * kScoreUnit - tokens + own_row() % tokens;
  for (int unit = threadIdx.x; unit < units; unit += kWarpSize) {
    Scores some = row[unit];
    for (int i = 0; i < kScoreUnit; ++i) {
      some.values[i] =
          unit * kScoreUnit + i <= position ? scale * __bfloat162float(some.values[i]) : -INFINITY;
    }
    row[unit] = some;
  }
}

__global__ void softmax_kernel(Scores* scores, int rows, int units) {
  if (own_row() >= rows) return;
  Scores* row = scores + own_row() * units;
  float largest = -1e30f;
  float total = 0;
  const auto add = [&](float other_largest, float other_total) {
    const float both = fmaxf(largest, other_largest);
    total = total * __expf(largest - both) + other_total * __expf(other_largest - both);
    largest = both;
  };
  for (int unit = threadIdx.x; unit < units; unit += kWarpSize) {
    const Scores some = row[unit];
    for (const __nv_bfloat16 score : some.values) add(score, 1);
  }
  for (int lanes = kWarpSize / 2; lanes > 0; lanes /= 2) {
    add(__shfl_xor_sync(~0u, largest, lanes), __shfl_xor_sync(~0u, total, lanes));
  }
  const float share = 1 / total;
  for (int unit = threadIdx.x; unit < units; unit += kWarpSize) {
    Scores some = row[unit];
    for (__nv_bfloat16& score : some.values) score = share * __expf(__bfloat162float(score) - largest);
    row[unit] = some;
  }
}

constexpr dim3 kRowBlock(kWarpSize, kThreads / kWarpSize);

unsigned blocks_for(int rows) { return (rows + kRowBlock.y - 1) / kRowBlock.y; }

}  // namespace

cudaError_t scale_and_mask(void* scores, int rows, int keys, int tokens, float scale, cudaStream_t stream) {
  mask_kernel<<<blocks_for(rows), kRowBlock, 0, stream>>>(static_cast<Scores*>(scores), rows,
                                                          keys / kScoreUnit, tokens, scale);
  return cudaGetLastError();
}

cudaError_t softmax_rows(void* scores, int rows, int keys, cudaStream_t stream) {
  softmax_kernel<<<blocks_for(rows), kRowBlock, 0, stream>>>(static_cast<Scores*>(scores), rows,
                                                             keys / kScoreUnit);
  return cudaGetLastError();
}

}  // namespace quire::bench
