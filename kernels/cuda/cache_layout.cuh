// Where things lie in the engine's qkv, cache and out (see attention.h).
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/key_tiles.cuh"

namespace quire::cuda {

// One head of the token at `position`, which `page` holds.
template <typename T>
__device__ T* cache_row(const AttentionOperands& operands, int page, int kv_head, CachePart part,
                        int position) {
  const AttentionShape& shape = operands.shape;
  const int slot = position & (shape.page_tokens - 1);
  const int row = (kv_head * 2 + static_cast<int>(part)) * shape.page_tokens + slot;
  return static_cast<T*>(operands.cache) + page * page_elements(shape) + row * padded(shape.head_dim);
}

// The same in an int8 cache.
struct CodedRow {
  __device__ CodedRow(const AttentionOperands& operands, int page, int kv_head, CachePart part,
                      int position) {
    const AttentionShape& shape = operands.shape;
    const int slot = position & (shape.page_tokens - 1);
    std::int8_t* first = static_cast<std::int8_t*>(operands.cache) + page * page_bytes(shape, true) +
                         (kv_head * 2 + static_cast<int>(part)) * coded_part_bytes(shape);
    codes = first + slot * padded_codes(shape.head_dim);
    scale = reinterpret_cast<float*>(first + shape.page_tokens * padded_codes(shape.head_dim)) + slot;
  }

  std::int8_t* codes;
  float* scale;
};

template <typename T>
__device__ T* qkv_head(const AttentionOperands& operands, std::int64_t row, int head) {
  const AttentionShape& shape = operands.shape;
  return static_cast<T*>(operands.qkv) + row * padded(shape.qkv_columns()) + head * shape.head_dim;
}

template <typename T>
__device__ const T* query_head(const AttentionOperands& operands, std::int64_t row, int head) {
  return qkv_head<T>(operands, row, head);
}

template <typename T>
__device__ T* out_head(const AttentionOperands& operands, std::int64_t row, int head) {
  const AttentionShape& shape = operands.shape;
  return static_cast<T*>(operands.out) + row * padded(shape.out_columns()) + head * shape.head_dim;
}

// The softmax subtracts a rounded largest score from exact ones. From 2^27 on, what is left of the largest
// itself can take its probability out of float16's range. Only a broken model has such scores, so the row
// fails.
__device__ inline float inverse_total_of(const AttentionOperands& /*operands*/,
                                         const Normalizer& normalizer) {
  return fabsf(normalizer.largest) < 0x1p27f ? normalizer.inverse_total() : NAN;
}

}  // namespace quire::cuda
