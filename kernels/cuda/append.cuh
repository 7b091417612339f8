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

// A thread takes kCount elements from each half of one of the row's first `heads` heads: a query, or a key
// with its value. One NaN is enough to break a query or a key (see kernels/attention.h).
template <typename T, int kCount>
__device__ void append_elements(const AttentionOperands& operands, const RowPlace& place, int heads) {
  using Elements = Pack<T, kCount>;
  const AttentionShape& shape = operands.shape;
  const int half = shape.head_dim / 2;
  const int index = (blockIdx.y * kAppendThreads + threadIdx.x) * kCount;
  const int head = index / half;
  const int column = index % half;
  if (head >= heads) return;

  const int kv_head = head - shape.query_heads;
  T* elements = qkv_head<T>(operands, blockIdx.x, head) + column;
  Elements turned[2] = {Elements::load(elements), Elements::load(elements + half)};
  Elements values[2] = {};
  if (kv_head >= 0) {
    for (int i = 0; i < 2; ++i)
      values[i] = Elements::load(elements + shape.kv_heads * shape.head_dim + i * half);
  }
  const float* angles = operands.rope + std::int64_t{place.position} * shape.head_dim + column;
  const auto cos = Pack<float, kCount>::load(angles);
  const auto sin = Pack<float, kCount>::load(angles + half);
  bool all_fit = true;
  for (int i = 0; i < kCount; ++i) {
    float x = turned[0][i];
    float y = turned[1][i];
    rotate(x, y, cos[i], sin[i]);
    turned[0].set(i, x);
    turned[1].set(i, y);
    for (const float element : {x, y, values[0][i], values[1][i]}) all_fit &= fits(operands.type, element);
  }
  if (!all_fit) {
    turned[0].set(0, NAN);
    values[0] = values[1] = {};
  }
  if (kv_head >= 0) {
    elements = cache_row<T>(operands, place.page, kv_head, CachePart::kKeys, place.position) + column;
    T* cached = cache_row<T>(operands, place.page, kv_head, CachePart::kValues, place.position) + column;
    for (int i = 0; i < 2; ++i) values[i].store(cached + i * half);
  }
  for (int i = 0; i < 2; ++i) turned[i].store(elements + i * half);
}

// A warp takes one head's key and value, since their scales need all of them. The head size is at most kDim.
template <typename T, int kDim>
__device__ void append_codes(const AttentionOperands& operands, const RowPlace& place, int kv_head) {
  constexpr int kPairs = kDim / 2 / kWarpThreads;
  const AttentionShape& shape = operands.shape;
  const int half = shape.head_dim / 2;
  const int lane = threadIdx.x % kWarpThreads;
  const float* angles = operands.rope + std::int64_t{place.position} * shape.head_dim;

  float pairs[2][kPairs][2];  // [CachePart][pair][the head's half]
  float largest[2] = {};
  bool all_fit = true;
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const T* elements =
        qkv_head<T>(operands, blockIdx.x, shape.query_heads + part * shape.kv_heads + kv_head);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int column = min(i * kWarpThreads + lane, half - 1);
      float (&pair)[2] = pairs[part][i];
      pair[0] = static_cast<float>(elements[column]);
      pair[1] = static_cast<float>(elements[half + column]);
      if (part == 0) rotate(pair[0], pair[1], angles[column], angles[half + column]);
      for (const float element : pair) {
        all_fit &= fits(ElementType::kFloat32, element);
        largest[part] = fmaxf(largest[part], fabsf(element));
      }
    }
  }
  all_fit = __all_sync(kWholeWarp, all_fit) != 0;

#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const float scale = cache_scale(operands.cache_format, largest_in_warp(largest[part]));
    const CodedRow row(operands, place.page, kv_head, static_cast<CachePart>(part), place.position);
    const float broken_scale = part == 0 ? NAN : 0;
    if (lane == 0) *row.scale = all_fit ? scale : broken_scale;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) {
      const int column = i / 2 * kWarpThreads + lane;
      if (column < half)
        row.codes[i % 2 * half + column] =
            all_fit ? cache_code(operands.cache_format, pairs[part][i / 2][i % 2], scale) : 0;
    }
  }
}

// The grid is (row, the row's threads). It takes the first `heads` heads.
template <typename T, int kCount>
__global__ void __launch_bounds__(kAppendThreads)
    rotate_and_append(const AttentionOperands operands, const RowPlace* places, int heads) {
  let_next_kernel_start();
  const RowPlace place = load_ahead(places + blockIdx.x);
  const bool has_work = place.page != RowPlace::kPadding;
  if (leaves_at_once(has_work)) return;
  wait_for_previous_kernel();
  if (!has_work) return;
  append_elements<T, kCount>(operands, place, heads);
}

// For a coded cache. A row's first `query_blocks` blocks rotate Q. Left to itself, ptxas would spill.
template <typename T, int kCount, int kDim>
__global__ void __launch_bounds__(kAppendThreads, 1)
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
  } else if (head < operands.shape.kv_heads) {
    append_codes<T, kDim>(operands, place, head);
  }
}

template <typename T, int kCount>
cudaError_t launch_append(const AttentionOperands& operands, std::span<const RowPlace> places, Queue queue) {
  const AttentionShape& shape = operands.shape;
  const auto blocks_for = [](int columns) { return ceil_div(columns / 2 / kCount, kAppendThreads); };
  if (!is_coded(operands.cache_format) || shape.reuses_kv) {
    const int heads = shape.query_heads + (shape.reuses_kv ? 0 : shape.kv_heads);
    const dim3 grid(places.size(), blocks_for(heads * shape.head_dim));
    return launch(rotate_and_append<T, kCount>, {grid, kAppendThreads, queue}, operands, places.data(),
                  heads);
  }
  const int query_blocks = blocks_for(shape.out_columns());
  const dim3 grid(places.size(), query_blocks + ceil_div(shape.kv_heads, kAppendWarps));
  const auto kernel = shape.head_dim <= 256 ? rotate_and_quantize<T, kCount, 256>
                                            : rotate_and_quantize<T, kCount, kMaxHeadDim>;
  return launch(kernel, {grid, kAppendThreads, queue}, operands, places.data(), query_blocks);
}

}  // namespace quire::cuda
