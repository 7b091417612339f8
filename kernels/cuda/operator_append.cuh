// RoPE and the append of the library's fused call. The caller's query stays as it is, so the rotated one goes
// to `out`, where each block reads its rows before it writes their results.
#pragma once

#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/common.cuh"
#include "kernels/operator.h"

namespace quire::cuda {

inline constexpr int kStoreThreads = 128;

// The grid is (row, the row's threads), and a thread takes kCount elements of one head of Q, K or V.
template <typename T, int kCount>
__global__ void __launch_bounds__(kStoreThreads)
    rotate_and_store(const __grid_constant__ op::Fused fused, const RowPlace* places) {
  const op::Heads& heads = fused.heads;
  const int token = blockIdx.x;
  const int index = (blockIdx.y * kStoreThreads + threadIdx.x) * kCount;
  const int column = index % heads.size;
  int head = index / heads.size;
  const RowPlace place = places[token];
  if (head >= heads.query + 2 * heads.kv || place.page == RowPlace::kPadding) return;

  const bool is_query = head < heads.query;
  const bool is_value = head >= heads.query + heads.kv;
  const op::HeadRows& cached = is_value ? fused.value : fused.key;
  const op::HeadRows& rows = is_query ? fused.query : cached;
  if (!is_query) head -= heads.query + (is_value ? heads.kv : 0);
  const T* from = static_cast<const T*>(rows.data) + rows.offset(token, head);
  auto elements = Pack<T, kCount>::load(from + column);
  if (!is_value && column < fused.rotary_size) {
    const int half = fused.rotary_size / 2;
    const bool is_low = column < half;
    const float* angles = fused.rope + place.position * fused.rope_stride + (is_low ? column : column - half);
    const auto partners = Pack<T, kCount>::load(from + column + (is_low ? half : -half));
    const auto cos = Pack<float, kCount>::load(angles);
    const auto sin = Pack<float, kCount>::load(angles + half);
    for (int i = 0; i < kCount; ++i) {
      elements.set(i, fmaf(elements[i], cos[i], (is_low ? -partners[i] : partners[i]) * sin[i]));
    }
  }

  const op::Cache& cache = is_value ? fused.pages.values : fused.pages.keys;
  T* to = is_query ? static_cast<T*>(fused.out) + (std::int64_t{token} * heads.query + head) * heads.size
                   : static_cast<T*>(cache.data) +
                         cache.offset(place.page, place.position % fused.pages.block_size, head);
  elements.store(to + column);
}

}  // namespace quire::cuda
