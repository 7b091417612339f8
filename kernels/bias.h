// Adding a bias to a product's result, for host and device code. Twin: reference::add_bias.
//
// A bias for qkv may also balance it (model/key_balance.h). RoPE then makes of a row
//   (RoPE(row + values) - centre) * gain,
// provided that the two columns of each pair have one gain.
#pragma once

#include <cstdint>

namespace quire {

// Each array has a float for each column.
struct BiasOperands {
  int columns = 0;
  const float* values = nullptr;
  const float* centre = nullptr;  // Null for a plain bias, which needs nothing below.
  const float* gain = nullptr;
  const float* rope = nullptr;  // As in kernels/attention.h.
  int head_dim = 0;
};

// One element of a row that is at `position`. The centre is turned back by the angle that RoPE will add.
constexpr float biased(float element, const BiasOperands& bias, int column, int position) {
  if (!bias.centre) return element + bias.values[column];
  const int pairs = bias.head_dim / 2;
  const float* cos = bias.rope + std::int64_t{position} * bias.head_dim + column % pairs;
  const bool is_first = column % bias.head_dim < pairs;
  const float partner = is_first ? bias.centre[column + pairs] : -bias.centre[column - pairs];
  const float centre = bias.centre[column] * cos[0] + partner * cos[pairs];
  return (element + (bias.values[column] - centre)) * bias.gain[column];
}

}  // namespace quire
