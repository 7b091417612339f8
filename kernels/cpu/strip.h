// The one layout in which the CPU kernels keep the right-hand side of a product: weights, keys, values.
//
// A strip is 16 columns wide and an even number of steps deep; a product sums over the depth. Vectors
// run across the columns, so no sum is ever horizontal, and a strip is read as one sequential stream.
//   float32, float16   [depth][column]
//   bfloat16           [depth / 2][column][depth % 2]
// In the second form one shift or one mask widens a vector, and dot instructions take it as it is.
#pragma once

#include <cstddef>

#include "kernels/element.h"
#include "kernels/rounding.h"

namespace quire::cpu {

inline constexpr int kStripColumns = 16;
inline constexpr int kLineBytes = 64;  // Of the CPU's caches.

constexpr std::size_t strip_index(ElementType type, std::size_t depth, int column) {
  if (type == ElementType::kBFloat16) return (depth / 2 * kStripColumns + column) * 2 + depth % 2;
  return depth * kStripColumns + column;
}

}  // namespace quire::cpu
