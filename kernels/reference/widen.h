#pragma once

#include "kernels/quantized_matrix.h"
#include "kernels/reference/reference.h"

namespace quire::reference {

// The weights, row by row, as a GPU multiplies by them: a subgroup's scale and minimum are rounded to the
// 16-bit `type`, and so is each weight that they give.
Floats widen(const QuantizedMatrix& matrix, ElementType type);

}  // namespace quire::reference
