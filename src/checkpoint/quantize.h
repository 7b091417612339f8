// --quantization: one more source of quantized weights.
#pragma once

#include "checkpoint/tensor.h"

namespace quire {

inline constexpr Scheme kInt8Scheme{{Code::kInt8}};
inline constexpr Scheme kInt4Scheme{{Code::kNonlinear4}};
// E4M3 has range to spare, so smaller groups would gain little, and would double the work of promoting its
// sums.
inline constexpr Scheme kFp8Scheme{{Code::kE4M3}, kWholeRow, ElementType::kFloat32};

// A view of some columns of a plain matrix in one of those schemes, which rounds each row as it is read. The
// result is the same on every machine. Int4 looks at the whole matrix and FP8 at whole rows, so that GPUs
// which share it get the values that one would. A weight that is not finite makes its scale NaN.
Tensor quantize(const Tensor& matrix, const Scheme& scheme, int first_column, int columns);

}  // namespace quire
