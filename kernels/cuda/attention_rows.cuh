// An item's packed rows, for both recipes: their queries into registers, and their sums back to memory.
// The operands are the engine's or the library's. Each have a shape, partials, query_head(), out_head() and
// inverse_total_of().
#pragma once

#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/attention_recipe.cuh"

namespace quire::cuda {

// A block with no work leaves before it waits for the kernel ahead, so that the next kernel can have its
// multiprocessor. But the first stays, since some block must wait (see launch.cuh).
__device__ inline bool leaves_at_once(bool has_work) { return !has_work && blockIdx.x + blockIdx.y > 0; }

// What a packed row stands for. Rows past the item's end repeat its last, and are not stored.
struct Query {
  __device__ Query(const AttentionShape& shape, const AttentionItem& item, int kv_head, int packed_row) {
    const unsigned row = min(packed_row, item.end_packed_row - 1);  // Unsigned division is shorter.
    const unsigned group = static_cast<unsigned>(shape.query_heads) / static_cast<unsigned>(shape.kv_heads);
    token = row / group;
    head = kv_head * group + row % group;
    position = item.slice.first_position + token;
  }

  int token;  // Within the slice.
  int head;
  int position;
};

template <typename Operands>
__device__ float* partial_head(const Operands& operands, std::int64_t partial, int head) {
  return operands.partials + partial * partial_floats(operands.shape) + head * (operands.shape.head_dim + 2);
}

template <typename T, typename Operands, int kSteps>
__device__ void load_query(const Operands& operands, const AttentionItem& item, const Query& query, int half,
                           std::uint32_t (&queries)[kSteps][4], int first_column = 0) {
  const T* elements = query_head<T>(operands, item.slice.first_row + query.token, query.head);
#pragma unroll
  for (int block = 0; block < 2 * kSteps; ++block) {
    const int column = first_column + block * 8 + threadIdx.x % 4 * 2;
    queries[block / 2][block % 2 * 2 + half] =
        column < operands.shape.head_dim ? *reinterpret_cast<const std::uint32_t*>(elements + column) : 0;
  }
}

template <typename Operands, int kColumns>
__device__ void store_partial(const Operands& operands, const AttentionItem& item, const Query& query,
                              int half, int first_column, const WarpSums<kColumns>& sums) {
  const int head_dim = operands.shape.head_dim;
  const int lane_column = first_column + threadIdx.x % 4 * 2;
  const Normalizer& normalizer = sums.normalizers[half];
  float* partial = partial_head(operands, item.first_partial + query.token, query.head);
  if (lane_column == 0) Pack<float, 2>{normalizer.largest, normalizer.total}.store(partial + head_dim);
#pragma unroll
  for (int block = 0; block < kColumns / 8; ++block) {
    if (lane_column + block * 8 >= head_dim) continue;
    const Pack<float, 2> pair{sums.values[block][2 * half], sums.values[block][2 * half + 1]};
    pair.store(partial + lane_column + block * 8);
  }
}

template <typename T, typename Operands, int kColumns>
__device__ void store_sums(const Operands& operands, const AttentionItem& item, const Query& query, int half,
                           int first_column, const WarpSums<kColumns>& sums) {
  if (item.first_partial != AttentionItem::kNoPartial)
    return store_partial(operands, item, query, half, first_column, sums);
  const int lane_column = first_column + threadIdx.x % 4 * 2;
  T* out = out_head<T>(operands, item.slice.first_row + query.token, query.head);
  const float inverse_total = inverse_total_of(operands, query.head, sums.normalizers[half]);
#pragma unroll
  for (int block = 0; block < kColumns / 8; ++block) {
    if (lane_column + block * 8 >= operands.shape.head_dim) continue;
    *reinterpret_cast<std::uint32_t*>(out + lane_column + block * 8) =
        finish_pair<T>(sums.values[block][2 * half], sums.values[block][2 * half + 1], inverse_total);
  }
}

// Merges a row's partials into `sums`, for the columns from `column` on, and gives their normalizer. A
// partial has been merged into empty sums once already, which changed no bit of it.
template <typename Operands, int kCount>
__device__ Normalizer merge_splits(const Operands& operands, const AttentionMerge& row, int head, int column,
                                   float (&sums)[kCount]) {
  const int head_dim = operands.shape.head_dim;
  Normalizer normalizer;
#pragma unroll 8
  for (int piece = 0; piece < row.pieces; ++piece) {
    const float* partial = partial_head(operands, row.first_partial + piece * row.stride, head);
    const auto values = Pack<float, kCount>::load(partial + column);
    const Merger merge(normalizer, {partial[head_dim], partial[head_dim + 1]});
    for (int i = 0; i < kCount; ++i) sums[i] = merge(sums[i], values[i]);
  }
  return normalizer;
}

}  // namespace quire::cuda
