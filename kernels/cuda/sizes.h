#pragma once

#include "kernels/rounding.h"

namespace quire::cuda {

// Rows of weights, activations and the cache are padded to whole 16-byte loads of 16-bit elements.
inline constexpr int kRowUnit = 8;

constexpr int padded(int columns) { return round_up(columns, kRowUnit); }

}  // namespace quire::cuda
