// Attention's first launch: RoPE, and the append to the cache.
#pragma once

#include "kernels/cuda/cache_layout.cuh"

namespace quire::cuda {

inline constexpr int kAppendThreads = 128;
inline constexpr int kAppendWarps = kAppendThreads / kWarpThreads;

__device__ inline void rotate(float& x, float& y, float cos, float sin) {
  const float turned = fmaf(x, cos, -y * sin);
  y = fmaf(y, cos, x * sin);
  x = turned;
}

// A thread takes kCount elements from each half of one of the row's first `heads` heads.
template <typename T, int kCount>
__device__ void append_elements(const AttentionOperands& operands, const RowPlace& place, int heads) {
  const AttentionShape& shape = operands.shape;
  const int half = shape.head_dim / 2;
  const int index = (blockIdx.y * kAppendThreads + threadIdx.x) * kCount;
  const int head = index / half;
  const int column = index % half;
  const int first_value_head = shape.query_heads + shape.kv_heads;
  if (head >= heads) return;

  T* elements = qkv_head<T>(operands, blockIdx.x, head);
  auto low = Pack<T, kCount>::load(elements + column);
  auto high = Pack<T, kCount>::load(elements + half + column);
  if (head < first_value_head) {
    const float* angles = operands.rope + std::int64_t{place.position} * shape.head_dim;
    const auto cos = Pack<float, kCount>::load(angles + column);
    const auto sin = Pack<float, kCount>::load(angles + half + column);
    for (int i = 0; i < kCount; ++i) {
      float x = low[i];
      float y = high[i];
      rotate(x, y, cos[i], sin[i]);
      low.set(i, x);
      high.set(i, y);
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

// A warp takes one head of K or V, whose scale needs all of it. `head` counts from K's first.
template <typename T>
__device__ void append_codes(const AttentionOperands& operands, const RowPlace& place, int head) {
  constexpr int kPairs = kMaxHeadDim / 2 / kWarpThreads;
  const AttentionShape& shape = operands.shape;
  const int half = shape.head_dim / 2;
  const int lane = threadIdx.x % kWarpThreads;
  const bool is_key = head < shape.kv_heads;
  const ElementType range = is_key ? ElementType::kFloat32 : operands.type;
  const T* elements = qkv_head<T>(operands, blockIdx.x, shape.query_heads + head);
  const float* angles = operands.rope + std::int64_t{place.position} * shape.head_dim;

  float low[kPairs];
  float high[kPairs];
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const int column = min(i * kWarpThreads + lane, half - 1);
    low[i] = static_cast<float>(elements[column]);
    high[i] = static_cast<float>(elements[half + column]);
    if (is_key) rotate(low[i], high[i], angles[column], angles[half + column]);
    low[i] = made_finite(range, low[i]);
    high[i] = made_finite(range, high[i]);
    largest = fmaxf(largest, fmaxf(fabsf(low[i]), fabsf(high[i])));
  }
  const float scale = int8_scale(largest_in_warp(largest));

  const CodedRow row(operands, place.page, head % shape.kv_heads,
                     is_key ? CachePart::kKeys : CachePart::kValues, place.position);
  if (lane == 0) *row.scale = scale;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const int column = i * kWarpThreads + lane;
    if (column >= half) break;
    row.codes[column] = int8_code(low[i], scale);
    row.codes[half + column] = int8_code(high[i], scale);
  }
}

// The grid is (row, the row's threads).
template <typename T, int kCount>
__global__ void __launch_bounds__(kAppendThreads)
    rotate_and_append(const AttentionOperands operands, const RowPlace* places) {
  let_next_kernel_start();
  const RowPlace place = load_ahead(places + blockIdx.x);
  const bool has_work = place.page != RowPlace::kPadding;
  if (leaves_at_once(has_work)) return;
  wait_for_previous_kernel();
  if (!has_work) return;
  append_elements<T, kCount>(operands, place, operands.shape.query_heads + 2 * operands.shape.kv_heads);
}

// For an int8 cache. A row's first `query_blocks` blocks rotate Q.
template <typename T, int kCount>
__global__ void __launch_bounds__(kAppendThreads)
    rotate_and_quantize(const AttentionOperands operands, const RowPlace* places, int query_blocks) {
  let_next_kernel_start();
  const RowPlace place = load_ahead(places + blockIdx.x);
  const bool has_work = place.page != RowPlace::kPadding;
  if (leaves_at_once(has_work)) return;
  wait_for_previous_kernel();
  if (!has_work) return;
  const int head = (static_cast<int>(blockIdx.y) - query_blocks) * kAppendWarps +
                   static_cast<int>(threadIdx.x) / kWarpThreads;
  if (head < 0) {
    append_elements<T, kCount>(operands, place, operands.shape.query_heads);
  } else if (head < 2 * operands.shape.kv_heads) {
    append_codes<T>(operands, place, head);
  }
}

template <typename T, int kCount>
cudaError_t launch_append(const AttentionOperands& operands, std::span<const RowPlace> places, Queue queue) {
  const AttentionShape& shape = operands.shape;
  const auto blocks_for = [](int columns) { return ceil_div(columns / 2 / kCount, kAppendThreads); };
  if (!operands.int8_cache) {
    const dim3 grid(places.size(), blocks_for(shape.qkv_columns()));
    return launch(rotate_and_append<T, kCount>, {grid, kAppendThreads, queue}, operands, places.data());
  }
  const int query_blocks = blocks_for(shape.out_columns());
  const dim3 grid(places.size(), query_blocks + ceil_div(2 * shape.kv_heads, kAppendWarps));
  return launch(rotate_and_quantize<T, kCount>, {grid, kAppendThreads, queue}, operands, places.data(),
                query_blocks);
}

}  // namespace quire::cuda
