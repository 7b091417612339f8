#include "kernels/cuda/common.cuh"
#include "kernels/cuda/fp8_rows.cuh"
#include "kernels/cuda/layers.h"
#include "kernels/cuda/row_grid.cuh"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

__global__ void feed_rows(const TokenFeed* feeds, int count, const ResultEntry* results, int first_token,
                          int own_tokens, std::int32_t* tokens) {
  const int index = blockIdx.x * kRowThreads + threadIdx.x;
  if (index >= count) return;
  const int token = results[feeds[index].entry].token - first_token;
  tokens[feeds[index].row] = token >= 0 && token < own_tokens ? token : -1;
}

template <typename T>
__global__ void embed_rows(const T* table, const std::int32_t* tokens, int stride, float* out) {
  const int column = pack_index() * 4;
  if (column >= stride) return;
  const std::int64_t token = tokens[block_row()];
  const auto in = token < 0 ? Pack<T, 4>{} : Pack<T, 4>::load(table + token * stride + column);
  Pack<float, 4>{in[0], in[1], in[2], in[3]}.store(out + block_row() * stride + column);
}

// One block for each row, whose threads take its packs of four in turn.
template <typename T>
struct NormRow {
  using Floats = Pack<float, 4>;
  static constexpr int kRoundColumns = kRowThreads * 4;

  __device__ std::int64_t at(int column) const { return block_row() * padded(columns) + column; }

  __device__ Floats load(int column) const {
    auto sum = Floats::load(residual + at(column));
    if (!update) return sum;
    const auto added = Floats::load(update + at(column));
    for (int i = 0; i < 4; ++i) sum.set(i, sum[i] + added[i]);
    return sum;
  }

  __device__ void keep(int column, const Floats& sum, float& squares) const {
    if (update) sum.store(residual + at(column));
    for (int i = 0; i < 4; ++i) squares = fmaf(sum[i], sum[i], squares);
  }

  __device__ float scale(float squares) const {
    return 1 / sqrtf(sum_block<kRowThreads>(squares) / columns + epsilon);
  }

  __device__ void store(int column, const Floats& sum, float scale, const Floats& gains) const {
    Pack<T, 4> out;
    for (int i = 0; i < 4; ++i) out.set(i, sum[i] * scale * gains[i]);
    out.store(normed + at(column));
    if (sizeof(T) == 2 && rounded.codes) store_fp8(out, block_row(), column, rounded);
  }

  float* residual;
  const float* update;
  const float* gain;
  float epsilon;
  int columns;
  T* normed;
  Fp8Rows rounded;
};

// In the second pass a thread reads only what it wrote in the first.
template <typename T>
__global__ void __launch_bounds__(kRowThreads) norm_in_two_passes(const NormRow<T> row) {
  using Floats = Pack<float, 4>;
  let_next_kernel_start();
  wait_for_previous_kernel();
  float squares = 0;
  for (int column = threadIdx.x * 4; column < padded(row.columns); column += row.kRoundColumns) {
    row.keep(column, row.load(column), squares);
  }
  const float scale = row.scale(squares);
  for (int column = threadIdx.x * 4; column < padded(row.columns); column += row.kRoundColumns) {
    row.store(column, Floats::load(row.residual + row.at(column)), scale, Floats::load(row.gain + column));
  }
}

// All of the row's loads are in flight at once, and the norm's weights arrive before the wait.
template <typename T, int kRounds>
__global__ void __launch_bounds__(kRowThreads) norm_in_one_pass(const NormRow<T> row) {
  using Floats = Pack<float, 4>;
  const auto for_each_pack = [&](auto visit) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int column = round * row.kRoundColumns + threadIdx.x * 4;
      if (column < padded(row.columns)) visit(round, column);
    }
  };
  Floats gains[kRounds];
  Floats sums[kRounds];
  let_next_kernel_start();
  for_each_pack([&](int round, int column) {
    gains[round] = load_ahead(reinterpret_cast<const Floats*>(row.gain + column));
  });
  wait_for_previous_kernel();
  for_each_pack([&](int round, int column) { sums[round] = row.load(column); });
  float squares = 0;
  for_each_pack([&](int round, int column) { row.keep(column, sums[round], squares); });
  const float scale = row.scale(squares);
  for_each_pack([&](int round, int column) { row.store(column, sums[round], scale, gains[round]); });
}

template <typename T>
__global__ void bias_rows(T* rows, const BiasOperands bias, const RowPlace* places) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int column = pack_index();
  if (column >= bias.columns) return;
  T& element = rows[block_row() * padded(bias.columns) + column];
  element = static_cast<T>(biased(element, bias, column, bias.centre ? places[block_row()].position : 0));
}

// One warp for each head. A lane takes two neighbouring elements at a time, as head_dim is even.
template <typename T>
__global__ void norm_heads(T* values, int stride, const HeadNorm norm) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int head = pack_index() / kWarpThreads;
  if (head >= norm.heads) return;
  T* const row = values + block_row() * stride;
  const int first = head * norm.head_dim + threadIdx.x % kWarpThreads * 2;
  const int end = (head + 1) * norm.head_dim;
  float squares = 0;
  for (int column = first; column < end; column += 2 * kWarpThreads) {
    const auto two = Pack<T, 2>::load(row + column);
    squares = fmaf(two[1], two[1], fmaf(two[0], two[0], squares));
  }
  const float scale = 1 / sqrtf(sum_warp(squares) / norm.head_dim + norm.epsilon);
  for (int column = first; column < end; column += 2 * kWarpThreads) {
    auto two = Pack<T, 2>::load(row + column);
    for (int i = 0; i < 2; ++i) two.set(i, two[i] * scale * norm.gain[column + i]);
    two.store(row + column);
  }
}

__global__ void copy_rows(const uint4* in, const std::int32_t* rows, int packs, uint4* out) {
  if (pack_index() >= packs) return;
  out[block_row() * packs + pack_index()] = in[std::int64_t{rows[block_row()]} * packs + pack_index()];
}

__global__ void sum_ranks(float* __restrict__ own, const float* __restrict__ others, std::int64_t count,
                          int rank, int ranks) {
  const std::int64_t index = (std::int64_t{blockIdx.x} * kRowThreads + threadIdx.x) * 4;
  if (index >= count) return;
  const auto load = [&](int from) {
    return Pack<float, 4>::load((from == rank ? own : others + (from > rank ? from - 1 : from) * count) +
                                index);
  };
  auto sum = load(0);
#pragma unroll 4
  for (int from = 1; from < ranks; ++from) {
    const auto added = load(from);
    for (int i = 0; i < 4; ++i) sum.set(i, sum[i] + added[i]);
  }
  sum.store(own + index);
}

template <typename From, typename T>
__global__ void round_rows(const From* in, int columns, T* out) {
  const int column = pack_index() * kRowUnit;
  if (column >= columns) return;
  const From* row = in + block_row() * columns;
  Pack<T, kRowUnit> rounded;
  for (int i = 0; i < kRowUnit; ++i) {
    rounded.set(i, column + i < columns ? static_cast<float>(row[column + i]) : 0);
  }
  rounded.store(out + block_row() * padded(columns) + column);
}

}  // namespace

cudaError_t feed_tokens(std::span<const TokenFeed> feeds, const ResultEntry* results, int first_token,
                        int own_tokens, std::int32_t* tokens, cudaStream_t stream) {
  const int count = static_cast<int>(feeds.size());
  return launch(feed_rows, {dim3(ceil_div(count, kRowThreads)), kRowThreads, stream}, feeds.data(), count,
                results, first_token, own_tokens, tokens);
}

cudaError_t embed(ElementType type, const void* table, std::span<const std::int32_t> tokens, int columns,
                  float* out, cudaStream_t stream) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(embed_rows<T>, pack_grid(tokens.size(), padded(columns) / 4, stream),
                  static_cast<const T*>(table), tokens.data(), padded(columns), out);
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes through `residual`.
cudaError_t add_rms_norm(ElementType type, float* residual, const float* update, const float* gain,
                         float epsilon, int rows, int columns, void* normed, NormPasses passes, Queue queue,
                         void* in_fp8) {
  return with_any_type(type, [&]<typename T>(T) {
    const int rounds = ceil_div(columns, NormRow<T>::kRoundColumns);
    auto kernel = norm_in_two_passes<T>;
    if (passes == NormPasses::kOne && rounds <= 8)
      kernel = rounds <= 4 ? norm_in_one_pass<T, 4> : norm_in_one_pass<T, 8>;
    return launch(
        kernel, {dim3(rows), kRowThreads, queue},
        NormRow<T>{
            residual, update, gain, epsilon, columns, static_cast<T*>(normed), {in_fp8, rows, columns}});
  });
}

cudaError_t add_bias(ElementType type, void* values, int rows, const BiasOperands& bias,
                     const RowPlace* places, Queue queue) {
  return with_any_type(type, [&]<typename T>(T) {
    return launch(bias_rows<T>, pack_grid(rows, bias.columns, queue), static_cast<T*>(values), bias, places);
  });
}

cudaError_t normalize_heads(ElementType type, void* values, int rows, int columns, const HeadNorm& norm,
                            Queue queue) {
  return with_any_type(type, [&]<typename T>(T) {
    return launch(norm_heads<T>, pack_grid(rows, norm.heads * kWarpThreads, queue), static_cast<T*>(values),
                  padded(columns), norm);
  });
}

cudaError_t gather_rows(const void* in, std::span<const std::int32_t> rows, int row_bytes, void* out,
                        cudaStream_t stream) {
  const int packs = row_bytes / static_cast<int>(sizeof(uint4));
  return launch(copy_rows, pack_grid(rows.size(), packs, stream), static_cast<const uint4*>(in), rows.data(),
                packs, static_cast<uint4*>(out));
}

cudaError_t sum_in_rank_order(std::span<float> own, const float* others, int rank, int ranks,
                              cudaStream_t stream) {
  const dim3 grid(ceil_div(static_cast<int>(own.size() / 4), kRowThreads));
  return launch(sum_ranks, {grid, kRowThreads, stream}, own.data(), others, std::ssize(own), rank, ranks);
}

cudaError_t convert_rows(ElementType in_type, const void* in, int rows, int columns, ElementType type,
                         void* out, cudaStream_t stream) {
  return with_any_type(in_type, [&]<typename From>(From) {
    return with_half_type(type, [&]<typename T>(T) {
      return launch(round_rows<From, T>, pack_grid(rows, ceil_div(columns, kRowUnit), stream),
                    static_cast<const From*>(in), columns, static_cast<T*>(out));
    });
  });
}

}  // namespace quire::cuda
