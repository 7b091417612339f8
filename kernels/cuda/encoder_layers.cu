#include "kernels/cuda/encoder.h"
#include "kernels/cuda/row_grid.cuh"

namespace quire::cuda {
namespace {

__global__ void add_from_tables(float* values, int columns, RowTable first, RowTable second) {
  if (pack_index() >= columns) return;
  const auto from = [&](RowTable table) {
    return table.values[std::int64_t{table.rows[block_row()]} * columns + pack_index()];
  };
  float& value = values[block_row() * padded(columns) + pack_index()];
  value = value + from(first) + from(second);
}

constexpr int kNormRows = 4;  // Of a block.

// One warp for each row. It keeps the first 1,024 columns in registers, and reads any others in each pass.
template <typename T>
__global__ void __launch_bounds__(kNormRows* kWarpThreads) layer_norm_rows(const LayerNormOperands norm) {
  using Floats = Pack<float, 4>;
  constexpr int kHeldRounds = 8;
  constexpr int kRoundColumns = 4 * kWarpThreads;
  const int row = blockIdx.x * kNormRows + threadIdx.x / kWarpThreads;
  if (row >= norm.rows) return;
  const int stride = padded(norm.columns);
  const std::int64_t start = std::int64_t{row} * stride;
  const int first_column = threadIdx.x % kWarpThreads * 4;

  const auto load = [&](int column) {
    auto sum = Floats::load(norm.residual + start + column);
    const auto added = norm.update ? Floats::load(norm.update + start + column) : Floats{};
    for (int i = 0; i < 4; ++i) sum.set(i, sum[i] + added[i]);
    return sum;
  };
  Floats held[kHeldRounds];
#pragma unroll
  for (int round = 0; round < kHeldRounds; ++round) {
    if (const int column = first_column + round * kRoundColumns; column < stride) held[round] = load(column);
  }
  const auto for_each_pack = [&](auto visit) {
#pragma unroll
    for (int round = 0; round < kHeldRounds; ++round) {
      if (const int column = first_column + round * kRoundColumns; column < stride)
        visit(column, held[round]);
    }
#pragma unroll 1
    for (int column = first_column + kHeldRounds * kRoundColumns; column < stride; column += kRoundColumns) {
      visit(column, load(column));
    }
  };

  float total = 0;
  for_each_pack([&](int, const Floats& in) { total += (in[0] + in[1]) + (in[2] + in[3]); });
  const float mean = sum_warp(total) / norm.columns;
  float squares = 0;
  for_each_pack([&](int column, const Floats& in) {
    for (int i = 0; i < 4; ++i) {
      if (column + i < norm.columns) squares = fmaf(in[i] - mean, in[i] - mean, squares);
    }
  });
  const float scale = 1 / sqrtf(sum_warp(squares) / norm.columns + norm.epsilon);
  for_each_pack([&](int column, const Floats& in) {
    const auto gain = Floats::load(norm.gain + column);
    auto out = Floats::load(norm.bias + column);
    Pack<T, 4> rounded;
    for (int i = 0; i < 4; ++i) {
      // A broken row must not leave NaN in the padding.
      if (column + i < norm.columns) out.set(i, fmaf((in[i] - mean) * scale, gain[i], out[i]));
      rounded.set(i, out[i]);
    }
    out.store(norm.residual + start + column);
    rounded.store(static_cast<T*>(norm.copy) + start + column);
  });
}

// A thread takes one column. The comparison keeps a NaN, which fmaxf would drop.
__global__ void pool_columns(RowPooling pooling, const float* __restrict__ in, int stride,
                             const SequenceSlice* slices, const std::int32_t* first_rows, float* out) {
  if (pack_index() >= stride) return;
  const int first = first_rows[block_row()];
  const int end = slices[block_row()].first_row + slices[block_row()].tokens;
  float sum = 0;
  float largest = -INFINITY;
#pragma unroll 16
  for (int row = first; row < end; ++row) {
    const float value = in[std::int64_t{row} * stride + pack_index()];
    sum += value;
    if (value > largest || isnan(value)) largest = value;
  }
  out[block_row() * stride + pack_index()] = pooling == RowPooling::kMax ? largest : sum / (end - first);
}

}  // namespace

cudaError_t add_table_rows(float* values, int rows, int columns, RowTable first, RowTable second,
                           cudaStream_t stream) {
  return launch(add_from_tables, pack_grid(rows, columns, stream), values, columns, first, second);
}

cudaError_t add_layer_norm(ElementType type, const LayerNormOperands& operands, cudaStream_t stream) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(layer_norm_rows<T>,
                  {dim3(ceil_div(operands.rows, kNormRows)), kNormRows * kWarpThreads, stream}, operands);
  });
}

cudaError_t pool_rows(RowPooling pooling, const float* in, int columns, std::span<const SequenceSlice> slices,
                      const std::int32_t* first_rows, float* out, cudaStream_t stream) {
  return launch(pool_columns, pack_grid(slices.size(), padded(columns), stream), pooling, in, padded(columns),
                slices.data(), first_rows, out);
}

}  // namespace quire::cuda
