#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "kernels/scheme.h"

namespace quire::cuda {

// out[i] = table[tokens[i]], or zeros for a negative token, in rows of padded(columns). The table is in
// bricks, and all three are on the device. Reference: dequantize(), to the bit.
[[nodiscard]] cudaError_t embed_quantized(const Scheme& scheme, const void* table,
                                          std::span<const std::int32_t> tokens, int columns, float* out,
                                          cudaStream_t stream);

}  // namespace quire::cuda
