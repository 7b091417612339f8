#include "kernels/cuda/common.cuh"
#include "kernels/cuda/layers.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;

template <typename Function>
auto with_any_type(ElementType type, Function function) {
  return type == ElementType::kFloat32 ? function(float{}) : with_half_type(type, function);
}

// Most kernels here give each thread one pack of a row, in a grid of (row, the row's packs).
LaunchShape pack_grid(std::size_t rows, int packs, cudaStream_t stream) {
  return {dim3(rows, ceil_div(packs, kThreads)), kThreads, stream};
}

__device__ int pack_index() { return blockIdx.y * kThreads + threadIdx.x; }

__device__ std::int64_t block_row() { return blockIdx.x; }

template <typename T>
__global__ void embed_rows(const T* table, const std::int32_t* tokens, int stride, float* out) {
  const int column = pack_index() * 4;
  if (column >= stride) return;
  const std::int64_t token = tokens[block_row()];
  const auto in = token < 0 ? Pack<T, 4>{} : Pack<T, 4>::load(table + token * stride + column);
  Pack<float, 4>{in[0], in[1], in[2], in[3]}.store(out + block_row() * stride + column);
}

// One block for each row. In the second pass a thread reads only what it wrote in the first.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    add_and_norm_rows(float* __restrict__ residual, const float* __restrict__ update,
                      const float* __restrict__ gain, float epsilon, int columns, T* __restrict__ normed) {
  const int stride = padded(columns);
  const std::int64_t start = block_row() * stride;
  float squares = 0;
#pragma unroll 4
  for (int column = threadIdx.x * 4; column < stride; column += kThreads * 4) {
    auto sum = Pack<float, 4>::load(residual + start + column);
    if (update) {
      const auto added = Pack<float, 4>::load(update + start + column);
      for (int i = 0; i < 4; ++i) sum.set(i, sum[i] + added[i]);
      sum.store(residual + start + column);
    }
    for (int i = 0; i < 4; ++i) squares = fmaf(sum[i], sum[i], squares);
  }
  const float scale = 1 / sqrtf(sum_block<kThreads>(squares) / columns + epsilon);
#pragma unroll 4
  for (int column = threadIdx.x * 4; column < stride; column += kThreads * 4) {
    const auto sum = Pack<float, 4>::load(residual + start + column);
    const auto gains = Pack<float, 4>::load(gain + column);
    Pack<T, 4> out;
    for (int i = 0; i < 4; ++i) out.set(i, sum[i] * scale * gains[i]);
    out.store(normed + start + column);
  }
}

template <typename T>
__global__ void bias_rows(T* rows, const BiasOperands bias, const RowPlace* places) {
  const int column = pack_index();
  if (column >= bias.columns) return;
  T& element = rows[block_row() * padded(bias.columns) + column];
  element = static_cast<T>(biased(element, bias, column, bias.centre ? places[block_row()].position : 0));
}

// One warp for each head. A lane takes two neighbouring elements at a time, as head_dim is even.
template <typename T>
__global__ void norm_heads(T* qkv, const AttentionShape shape, const float* gain, float epsilon) {
  const int head = pack_index() / kWarpThreads;
  if (head >= shape.query_heads + shape.kv_heads) return;
  T* const row = qkv + block_row() * padded(shape.qkv_columns());
  const int first = head * shape.head_dim + threadIdx.x % kWarpThreads * 2;
  const int end = (head + 1) * shape.head_dim;
  float squares = 0;
  for (int column = first; column < end; column += 2 * kWarpThreads) {
    const auto two = Pack<T, 2>::load(row + column);
    squares = fmaf(two[1], two[1], fmaf(two[0], two[0], squares));
  }
  const float scale = 1 / sqrtf(sum_warp(squares) / shape.head_dim + epsilon);
  for (int column = first; column < end; column += 2 * kWarpThreads) {
    auto two = Pack<T, 2>::load(row + column);
    for (int i = 0; i < 2; ++i) two.set(i, two[i] * scale * gain[column + i]);
    two.store(row + column);
  }
}

template <typename T>
__global__ void swiglu_rows(const T* gate_and_up, int stride, T* out) {
  const int column = pack_index() * kRowUnit;
  if (column >= stride) return;
  const T* in = gate_and_up + block_row() * 2 * stride + column;
  const auto gate = Pack<T, kRowUnit>::load(in);
  const auto up = Pack<T, kRowUnit>::load(in + stride);
  Pack<T, kRowUnit> gated;
  for (int i = 0; i < kRowUnit; ++i) gated.set(i, apply_gate(gate[i], up[i]));
  gated.store(out + block_row() * stride + column);
}

__global__ void copy_rows(const uint4* in, const std::int32_t* rows, int packs, uint4* out) {
  if (pack_index() >= packs) return;
  out[block_row() * packs + pack_index()] = in[std::int64_t{rows[block_row()]} * packs + pack_index()];
}

__global__ void sum_ranks(float* __restrict__ own, const float* __restrict__ others, std::int64_t count,
                          int rank, int ranks) {
  const std::int64_t index = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) * 4;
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

cudaError_t embed(ElementType type, const void* table, std::span<const std::int32_t> tokens, int columns,
                  float* out, cudaStream_t stream) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(embed_rows<T>, pack_grid(tokens.size(), padded(columns) / 4, stream),
                  static_cast<const T*>(table), tokens.data(), padded(columns), out);
  });
}

cudaError_t add_rms_norm(ElementType type, float* residual, const float* update, const float* gain,
                         float epsilon, int rows, int columns, void* normed, cudaStream_t stream) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(add_and_norm_rows<T>, {dim3(rows), kThreads, stream}, residual, update, gain, epsilon,
                  columns, static_cast<T*>(normed));
  });
}

cudaError_t add_bias(ElementType type, void* values, int rows, const BiasOperands& bias,
                     const RowPlace* places, cudaStream_t stream) {
  return with_any_type(type, [&]<typename T>(T) {
    return launch(bias_rows<T>, pack_grid(rows, bias.columns, stream), static_cast<T*>(values), bias, places);
  });
}

cudaError_t normalize_heads(ElementType type, const AttentionShape& shape, const float* gain, float epsilon,
                            int rows, void* qkv, cudaStream_t stream) {
  const int lanes = (shape.query_heads + shape.kv_heads) * kWarpThreads;
  return with_half_type(type, [&]<typename T>(T) {
    return launch(norm_heads<T>, pack_grid(rows, lanes, stream), static_cast<T*>(qkv), shape, gain, epsilon);
  });
}

cudaError_t swiglu(ElementType type, const void* gate_and_up, int rows, int columns, void* out,
                   cudaStream_t stream) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(swiglu_rows<T>, pack_grid(rows, ceil_div(columns, kRowUnit), stream),
                  static_cast<const T*>(gate_and_up), padded(columns), static_cast<T*>(out));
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
  const dim3 grid(ceil_div(static_cast<int>(own.size() / 4), kThreads));
  return launch(sum_ranks, {grid, kThreads, stream}, own.data(), others, std::ssize(own), rank, ranks);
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
