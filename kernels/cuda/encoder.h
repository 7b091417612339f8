// The kernels that only encoders need. See kernels/encoder.h, and layers.h for pointers, types and padding.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "kernels/attention.h"
#include "kernels/element.h"
#include "kernels/encoder.h"

namespace quire::cuda {

// Its rows have no padding, and row i of a step takes row `rows[i]` of it.
struct RowTable {
  const float* values = nullptr;
  const std::int32_t* rows = nullptr;
};

// values += a row of each table.
[[nodiscard]] cudaError_t add_table_rows(float* values, int rows, int columns, RowTable first,
                                         RowTable second, cudaStream_t stream);

// residual = LayerNorm(residual + update) * gain + bias; copy = residual, rounded.
struct LayerNormOperands {
  int rows = 0;
  int columns = 0;
  float* residual = nullptr;
  const float* update = nullptr;  // It may be null.
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  void* copy = nullptr;
};

[[nodiscard]] cudaError_t add_layer_norm(ElementType type, const LayerNormOperands& operands,
                                         cudaStream_t stream);

// out[i] is made of the rows of `in` from first_rows[i] to the end of slices[i].
[[nodiscard]] cudaError_t pool_rows(RowPooling pooling, const float* in, int columns,
                                    std::span<const SequenceSlice> slices, const std::int32_t* first_rows,
                                    float* out, cudaStream_t stream);

// Some queries of one sequence, which a block takes for one head.
struct QueryTile {
  static constexpr int kQueries = 64;

  std::int32_t first_row = 0;  // Of the sequence.
  std::int32_t tokens = 0;
  std::int32_t first_query = 0;  // Within the sequence.
};

int count_query_tiles(std::span<const SequenceSlice> slices);

// On the host. The longest sequences come first, so that the launch ends with its shortest blocks.
void plan_query_tiles(std::span<const SequenceSlice> slices, std::span<QueryTile> tiles);

// Promises  Key tiles count from a sequence's first token, and nothing outside the sequence is read. The
//           padding of `out` is left alone. One launch, no scratch memory.
// Bound by  The bytes of qkv for short sequences. For long ones, exponentials and shared memory.
[[nodiscard]] cudaError_t attend_whole(ElementType type, const EncoderHeads& shape, const void* qkv,
                                       std::span<const QueryTile> tiles, void* out, cudaStream_t stream);

}  // namespace quire::cuda
