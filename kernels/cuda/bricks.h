// How a quantized weight lies on the device, so that its codes unpack straight into mma.sync's operands.
//
//   weight  [panel of 8 outputs][group of inputs], each a brick
//   brick   [output][quarter] codes, then [output] bfloat16 scales
//
// A warp reads a brick's codes as one run, a quarter of an output's for each lane. Codes are two's
// complement, so memory that is all zero is a weight of zeros.
#pragma once

#include <cstdint>

#include "kernels/quantization.h"
#include "kernels/rounding.h"

namespace quire::cuda {

inline constexpr int kPanelOutputs = 8;

// Of one output's codes in a brick.
constexpr int code_bytes(WeightFormat format) { return kGroupSize * bits_of(format) / 8; }
constexpr int scales_offset(WeightFormat format) { return kPanelOutputs * code_bytes(format); }
constexpr int brick_bytes(WeightFormat format) { return scales_offset(format) + kPanelOutputs * 2; }

constexpr int panel_bytes(WeightFormat format, int inputs) {
  return ceil_div(inputs, kGroupSize) * brick_bytes(format);
}

// Where a group's input starts among the bits of its output's codes. Quarter q holds the four pairs of inputs
// 8 * pair + 2 * q + {0, 1}. A pair's codes are 16 bits apart, as they will be in an operand.
constexpr int code_bit(WeightFormat format, int input) {
  const int in_half = input / 8 * bits_of(format);
  return input % 8 / 2 * 8 * bits_of(format) + in_half / 16 * 32 + input % 2 * 16 + in_half % 16;
}

// The offsets of one output's codes and scale for a group.
struct GroupPlace {
  std::int64_t codes;
  std::int64_t scale;
};

constexpr GroupPlace group_place(WeightFormat format, int inputs, int output, int group) {
  const std::int64_t brick =
      std::int64_t{output / kPanelOutputs} * panel_bytes(format, inputs) + group * brick_bytes(format);
  const int in_panel = output % kPanelOutputs;
  return {brick + in_panel * code_bytes(format), brick + scales_offset(format) + in_panel * 2};
}

}  // namespace quire::cuda
