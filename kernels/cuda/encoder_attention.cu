// A block takes one QueryTile of one head, and each warp 16 of its queries, which stay in registers. Keys and
// values pass through two stages of shared memory, under an online softmax. A head is padded with zeros to
// the next size that has a kernel.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cuda/encoder.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr int kWarpQueries = 16;
constexpr int kTileThreads = QueryTile::kQueries / kWarpQueries * kWarpThreads;
constexpr int kStageKeys = 64;

// A stage is [kStageKeys][key | value | gap]. The gap spreads 8 rows over all banks.
template <int kDim>
struct KeyStage {
  static constexpr int kRowBytes = kDim * 4 + 16;
  static constexpr int kBytes = kStageKeys * kRowBytes;
};

// One head of one sequence.
template <typename T>
struct HeadRows {
  const T* queries;  // Of its first token. Its keys are `columns` further on, and its values as much again.
  int columns;
  int stride;
  int head_dim;
  int tokens;

  __device__ const T* at(int token, int column) const {
    return queries + std::int64_t{token} * stride + column;
  }
  __device__ bool has(int token, int column) const { return token < tokens && column < head_dim; }
};

// What lies beyond the sequence or the head becomes zeros.
template <int kDim, int kChunkBytes, typename T>
__device__ void copy_chunks(const HeadRows<T>& head, int first_key, std::uint32_t stage) {
  constexpr int kRowChunks = kDim * 4 / kChunkBytes;
  const int element = threadIdx.x % kRowChunks * kChunkBytes / 2;
  const int column = element % kDim;
  const int source_column = (1 + element / kDim) * head.columns + column;
#pragma unroll 4
  for (int row = threadIdx.x / kRowChunks; row < kStageKeys; row += kTileThreads / kRowChunks) {
    const int bytes = head.has(first_key + row, column) ? kChunkBytes : 0;
    const T* const from = bytes > 0 ? head.at(first_key + row, source_column) : head.queries;
    const std::uint32_t to = stage + row * KeyStage<kDim>::kRowBytes + element * 2;
    if constexpr (kChunkBytes == 16) {
      copy_async(to, from, bytes);
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(bytes)
                   : "memory");
    }
  }
}

// Heads of a size such as 26 start at no multiple of 16 bytes.
template <int kDim, typename T>
__device__ void copy_stage(const HeadRows<T>& head, int first_key, std::uint32_t stage) {
  if (head.head_dim % kRowUnit == 0) {
    copy_chunks<kDim, 16>(head, first_key, stage);
  } else {
    copy_chunks<kDim, 4>(head, first_key, stage);
  }
  commit_copies();
}

// A warp's 16 queries, in the layouts of multiply_add: a lane has parts of two rows, its halves.
template <typename T, int kDim>
class WarpQueries {
 public:
  __device__ WarpQueries(const HeadRows<T>& head, int first_query) : first_query_(first_query) {
#pragma unroll
    for (int i = 0; i < kDim / 4; ++i) {
      const int column = i / 2 * 8 + lane() % 4 * 2;
      queries_[i / 4][i % 4] = head.has(query(i % 2), column)
                                   ? *reinterpret_cast<const std::uint32_t*>(head.at(query(i % 2), column))
                                   : 0;
    }
  }

  // `scale` makes a score an exponent of 2.
  __device__ void attend(std::uint32_t stage, int keys_left, float scale) {
    Scores scores = {};
    add_scores(stage, scores);
    if (keys_left < kStageKeys) {
#pragma unroll
      for (int i = 0; i < kStageKeys / 2; ++i) {
        if (i / 4 * 8 + lane() % 4 * 2 + i % 2 >= keys_left) scores[i / 4][i % 4] = -INFINITY;
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) weigh(scores, half, scale);
    add_values(stage + kDim * 2, scores);
  }

  // `out` is the head's start in the sequence's first row.
  __device__ void store(const HeadRows<T>& head, T* out) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = totals_[half];
      for (int step = 1; step <= 2; step *= 2) total += __shfl_xor_sync(kWholeWarp, total, step);
      const float inverse = 1 / total;
      T* const row = out + std::int64_t{query(half)} * padded(head.columns);
#pragma unroll
      for (int block = 0; block < kDim / 8; ++block) {
        const int column = block * 8 + lane() % 4 * 2;
        if (!head.has(query(half), column)) continue;
        *reinterpret_cast<std::uint32_t*>(row + column) =
            round_pair<T>(sums_[block][2 * half] * inverse, sums_[block][2 * half + 1] * inverse);
      }
    }
  }

 private:
  using Stage = KeyStage<kDim>;
  using Scores = float[kStageKeys / 8][4];

  static __device__ int lane() { return threadIdx.x % kWarpThreads; }
  __device__ int query(int half) const { return first_query_ + half * 8 + lane() / 4; }

  __device__ void add_scores(std::uint32_t keys, Scores& scores) const {
    const std::uint32_t own = keys + lane() % 8 * Stage::kRowBytes + lane() / 8 * 16;
#pragma unroll
    for (int step = 0; step < kDim / 16; step += 2) {
#pragma unroll
      for (int block = 0; block < kStageKeys / 8; ++block) {
        std::uint32_t pairs[4];
        load_matrices(pairs, own + block * 8 * Stage::kRowBytes + step * 32);
        multiply_add<T>(scores[block], queries_[step], pairs[0], pairs[1]);
        multiply_add<T>(scores[block], queries_[step + 1], pairs[2], pairs[3]);
      }
    }
  }

  // Turns a row's scores into weights, and shrinks its sums to match. A NaN escapes the maximum, but not the
  // total.
  __device__ void weigh(Scores& scores, int half, float scale) {
    float largest = -INFINITY;
#pragma unroll
    for (const auto& block : scores) largest = fmaxf(largest, fmaxf(block[2 * half], block[2 * half + 1]));
    for (int step = 1; step <= 2; step *= 2)
      largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, step));
    const float base = fmaxf(bases_[half], largest * scale);
    const float shrink = power_of_two(bases_[half] - base);
    bases_[half] = base;
    totals_[half] *= shrink;
#pragma unroll
    for (int i = 0; i < kDim / 4; ++i) sums_[i / 2][2 * half + i % 2] *= shrink;
#pragma unroll
    for (int i = 0; i < kStageKeys / 4; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      score = power_of_two(fmaf(score, scale, -base));
      totals_[half] += score;
    }
  }

  __device__ void add_values(std::uint32_t values, const Scores& weights) {
    const std::uint32_t own = values + lane() % 16 * Stage::kRowBytes + lane() / 16 * 16;
#pragma unroll
    for (int step = 0; step < kStageKeys / 16; ++step) {
      std::uint32_t rounded[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const two = weights[2 * step + i / 2] + i % 2 * 2;
        rounded[i] = round_pair<T>(two[0], two[1]);
      }
#pragma unroll
      for (int block = 0; block < kDim / 8; block += 2) {
        std::uint32_t pairs[4];
        load_matrices_transposed(pairs, own + step * 16 * Stage::kRowBytes + block * 16);
        multiply_add<T>(sums_[block], rounded, pairs[0], pairs[1]);
        multiply_add<T>(sums_[block + 1], rounded, pairs[2], pairs[3]);
      }
    }
  }

  int first_query_;
  std::uint32_t queries_[kDim / 16][4];
  float sums_[kDim / 8][4] = {};
  float bases_[2] = {-INFINITY, -INFINITY};  // The largest exponent so far.
  float totals_[2] = {};                     // Of the lane's own weights.
};

template <typename T, int kDim>
__global__ void __launch_bounds__(kTileThreads)
    attend_query_tile(EncoderHeads shape, float scale, const T* qkv, const QueryTile* tiles, T* out) {
  extern __shared__ __align__(16) std::byte key_stages[];
  const auto shared = static_cast<std::uint32_t>(__cvta_generic_to_shared(key_stages));
  const auto stage_of = [&](int key) { return shared + key / kStageKeys % 2 * KeyStage<kDim>::kBytes; };
  const QueryTile tile = tiles[blockIdx.x / shape.heads];
  const int first_column = blockIdx.x % shape.heads * shape.head_dim;
  const int stride = padded(3 * shape.columns());
  const HeadRows<T> head{qkv + std::int64_t{tile.first_row} * stride + first_column, shape.columns(), stride,
                         shape.head_dim, tile.tokens};

  copy_stage<kDim>(head, 0, stage_of(0));
  const int first_query = tile.first_query + threadIdx.x / kWarpThreads * kWarpQueries;
  WarpQueries<T, kDim> queries(head, first_query);
  const bool has_queries = first_query < tile.tokens;  // Otherwise the warp only copies.
#pragma unroll 1
  for (int key = 0; key < tile.tokens; key += kStageKeys) {
    wait_for_copies<0>();
    __syncthreads();  // This stage is full, and the other one is free.
    if (const int next = key + kStageKeys; next < tile.tokens) copy_stage<kDim>(head, next, stage_of(next));
    if (has_queries) queries.attend(stage_of(key), tile.tokens - key, scale);
  }
  if (has_queries)
    queries.store(head, out + std::int64_t{tile.first_row} * padded(head.columns) + first_column);
}

template <typename T, int kDim = 32>
cudaError_t launch_for_heads(const EncoderHeads& shape, const T* qkv, std::span<const QueryTile> tiles,
                             T* out, cudaStream_t stream) {
  if constexpr (kDim > kMaxEncoderHeadDim) {
    return cudaErrorInvalidValue;
  } else {
    if (shape.head_dim > kDim) return launch_for_heads<T, 2 * kDim>(shape, qkv, tiles, out, stream);
    const auto scale = static_cast<float>(std::numbers::log2e / std::sqrt(shape.head_dim));
    return launch(attend_query_tile<T, kDim>,
                  {dim3(tiles.size() * shape.heads), kTileThreads, stream, 2 * KeyStage<kDim>::kBytes}, shape,
                  scale, qkv, tiles.data(), out);
  }
}

}  // namespace

int count_query_tiles(std::span<const SequenceSlice> slices) {
  int tiles = 0;
  for (const SequenceSlice& slice : slices) tiles += ceil_div(slice.tokens, QueryTile::kQueries);
  return tiles;
}

void plan_query_tiles(std::span<const SequenceSlice> slices, std::span<QueryTile> tiles) {
  auto tile = tiles.begin();
  for (const SequenceSlice& slice : slices) {
    for (int query = 0; query < slice.tokens; query += QueryTile::kQueries) {
      *tile++ = {slice.first_row, slice.tokens, query};
    }
  }
  // A sequence's tiles stay together, and so find its keys in L2.
  std::ranges::sort(tiles, {}, [](const QueryTile& one) { return std::pair(-one.tokens, one.first_row); });
}

cudaError_t attend_whole(ElementType type, const EncoderHeads& shape, const void* qkv,
                         std::span<const QueryTile> tiles, void* out, cudaStream_t stream) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch_for_heads(shape, static_cast<const T*>(qkv), tiles, static_cast<T*>(out), stream);
  });
}

}  // namespace quire::cuda
