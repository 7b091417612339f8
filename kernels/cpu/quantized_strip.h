// A strip (see strip.h) of the quantized weights of kernels/quantization.h: a sequence of blocks, each two
// groups deep and a whole number of cache lines long.
//   scales  [column][group], bfloat16
//   int8    [group][quad][column][4]
//   int4    [quad][column][4], with the first group in the low half of each byte
// A quad is four consecutive inputs, which is what a dot instruction takes for each 32-bit lane. Codes are
// stored with an offset, since x86 multiplies unsigned bytes by signed ones.
#pragma once

#include "kernels/cpu/strip.h"
#include "kernels/quantization.h"

namespace quire::cpu {

inline constexpr int kQuad = 4;
inline constexpr int kQuadBytes = kQuad * kStripColumns;
inline constexpr int kBlockInputs = 2 * kGroupSize;
inline constexpr int kBlockScaleBytes = 2 * kStripColumns * bytes_of(ElementType::kBFloat16);

constexpr int code_offset(WeightFormat format) { return 1 << (bits_of(format) - 1); }

constexpr int block_bytes(WeightFormat format) {
  return kBlockScaleBytes + kBlockInputs * kStripColumns * bits_of(format) / 8;
}

// Where in its block the quad of `input` lies, and how far up its codes are shifted in their bytes.
constexpr int quad_offset(WeightFormat format, int input) {
  return kBlockScaleBytes +
         input % (format == WeightFormat::kInt8 ? kBlockInputs : kGroupSize) / kQuad * kQuadBytes;
}

constexpr int code_shift(WeightFormat format, int input) {
  return format == WeightFormat::kInt4 && input >= kGroupSize ? 4 : 0;
}

}  // namespace quire::cpu
