#pragma once

#include <cstddef>

#include "kernels/element.h"
#include "kernels/quantization.h"

namespace quire::cpu {

// Turns kBlockInputs steps of a plain strip of `type` into one block of a quantized strip, whose memory is
// zero. Twin: quantize_group, bit for bit.
void quantize_block(ElementType type, const std::byte* plain, WeightFormat format, std::byte* block);

}  // namespace quire::cpu
