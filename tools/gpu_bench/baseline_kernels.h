// The plain kernels that the yardsticks need. All arrays are bfloat16.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace quire::bench {

inline constexpr int kScoreUnit = 8;  // The number of keys is a multiple of this.

// `scores` is [rows][keys], and row r belongs to the query at position keys - tokens + r % tokens.
[[nodiscard]] cudaError_t scale_and_mask(void* scores, int rows, int keys, int tokens, float scale,
                                         cudaStream_t stream);
[[nodiscard]] cudaError_t softmax_rows(void* scores, int rows, int keys, cudaStream_t stream);

}  // namespace quire::bench
