// Attention's first launch: RoPE, and the append to the cache.
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/common.cuh"

namespace quire::cuda {

enum class CachePart { kKeys, kValues };

// One head of the token at `position`, which `page` holds.
template <typename T>
__device__ T* cache_row(const AttentionOperands& operands, int page, int kv_head, CachePart part,
                        int position) {
  const AttentionShape& shape = operands.shape;
  const int slot = position & (shape.page_tokens - 1);
  const int row = (kv_head * 2 + static_cast<int>(part)) * shape.page_tokens + slot;
  return static_cast<T*>(operands.cache) + page * page_elements(shape) + row * padded(shape.head_dim);
}

template <typename T>
__device__ T* qkv_head(const AttentionOperands& operands, std::int64_t row, int head) {
  const AttentionShape& shape = operands.shape;
  return static_cast<T*>(operands.qkv) + row * padded(shape.qkv_columns()) + head * shape.head_dim;
}

inline constexpr int kAppendThreads = 128;

// A thread takes kCount elements from each half of one head. The grid is (row, the row's threads).
template <typename T, int kCount>
__global__ void __launch_bounds__(kAppendThreads)
    rotate_and_append(const AttentionOperands operands, const RowPlace* places) {
  const AttentionShape& shape = operands.shape;
  const int half = shape.head_dim / 2;
  const int index = (blockIdx.y * kAppendThreads + threadIdx.x) * kCount;
  const int head = index / half;
  const int column = index % half;
  const int first_value_head = shape.query_heads + shape.kv_heads;
  if (head >= first_value_head + shape.kv_heads) return;

  const RowPlace place = places[blockIdx.x];
  if (place.page == RowPlace::kPadding) return;
  T* elements = qkv_head<T>(operands, blockIdx.x, head);
  auto low = Pack<T, kCount>::load(elements + column);
  auto high = Pack<T, kCount>::load(elements + half + column);
  if (head < first_value_head) {
    const float* angles = operands.rope + std::int64_t{place.position} * shape.head_dim;
    const auto cos = Pack<float, kCount>::load(angles + column);
    const auto sin = Pack<float, kCount>::load(angles + half + column);
    for (int i = 0; i < kCount; ++i) {
      const float x = low[i];
      const float y = high[i];
      low.set(i, fmaf(x, cos[i], -y * sin[i]));
      high.set(i, fmaf(y, cos[i], x * sin[i]));
    }
  } else {
    for (int i = 0; i < kCount; ++i) {
      low.set(i, made_finite(operands.type, low[i]));
      high.set(i, made_finite(operands.type, high[i]));
    }
  }
  if (head >= shape.query_heads) {
    elements = cache_row<T>(operands, place.page, (head - shape.query_heads) % shape.kv_heads,
                            head < first_value_head ? CachePart::kKeys : CachePart::kValues, place.position);
  }
  low.store(elements + column);
  high.store(elements + half + column);
}

template <typename T>
cudaError_t launch_append(const AttentionOperands& operands, std::span<const RowPlace> places,
                          cudaStream_t stream) {
  const bool whole_loads = operands.shape.head_dim / 2 % kRowUnit == 0;
  const auto kernel = whole_loads ? rotate_and_append<T, kRowUnit> : rotate_and_append<T, 1>;
  const int threads = operands.shape.qkv_columns() / 2 / (whole_loads ? kRowUnit : 1);
  return launch(kernel, {dim3(places.size(), ceil_div(threads, kAppendThreads)), kAppendThreads, stream},
                operands, places.data());
}

}  // namespace quire::cuda
