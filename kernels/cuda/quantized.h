// Making and reading quantized weights, laid out as in bricks.h. Pointers and spans are on the device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "kernels/element.h"
#include "kernels/quantization.h"

namespace quire::cuda {

// Some rows of a checkpoint's matrix. Row i becomes the weight's output first_output + i * output_step.
struct RowsToQuantize {
  ElementType type = ElementType::kFloat32;
  const void* values = nullptr;  // Not padded.
  int rows = 0;
  int columns = 0;
  int first_output = 0;
  int output_step = 1;
};

// Writes those outputs of `weight` alone. Twin: quantize_group on the host, to the bit.
[[nodiscard]] cudaError_t quantize_rows(const RowsToQuantize& in, WeightFormat format, void* weight,
                                        cudaStream_t stream);

// out[i] = table[tokens[i]], or zeros for a negative token, in rows of padded(columns).
[[nodiscard]] cudaError_t embed_quantized(WeightFormat format, const void* table,
                                          std::span<const std::int32_t> tokens, int columns, float* out,
                                          cudaStream_t stream);

}  // namespace quire::cuda
