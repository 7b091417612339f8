// Where things lie in the engine's qkv, cache and out (see attention.h).
#pragma once

#include <numbers>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/key_tiles.cuh"

namespace quire::cuda {

template <typename Element>
__device__ Element* cache_page(const AttentionOperands& operands, int page) {
  const int stride = operands.page_stride / int{sizeof(Element)};
  return static_cast<Element*>(operands.cache) + std::int64_t{page} * stride;
}

// One head of the token at `position`, which `page` holds.
template <typename T>
__device__ T* cache_row(const AttentionOperands& operands, int page, int kv_head, CachePart part,
                        int position) {
  const AttentionShape& shape = operands.shape;
  const int slot = position & (shape.page_tokens - 1);
  const int row = (kv_head * 2 + static_cast<int>(part)) * shape.page_tokens + slot;
  return cache_page<T>(operands, page) + row * padded(shape.head_dim);
}

// The same in a coded cache.
struct CodedRow {
  __device__ CodedRow(const AttentionOperands& operands, int page, int kv_head, CachePart part,
                      int position) {
    const AttentionShape& shape = operands.shape;
    const int slot = position & (shape.page_tokens - 1);
    std::int8_t* first = cache_page<std::int8_t>(operands, page) +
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
// A sink joins the total here, after the last merge. If its weight overflows, the output is zero, as it
// should be.
__device__ inline float inverse_total_of(const AttentionOperands& operands, int head, Normalizer normalizer) {
  if (operands.sinks) {
    normalizer.total +=
        power_of_two(fmaf(operands.sinks[head], std::numbers::log2e_v<float>, -normalizer.largest));
  }
  return fabsf(normalizer.largest) < 0x1p27f ? normalizer.inverse_total() : NAN;
}

}  // namespace quire::cuda
