// --quantization: one more source of quantized weights.
#pragma once

#include "checkpoint/tensor.h"

namespace quire {

inline constexpr Scheme kInt8Scheme{{Code::kInt8}};
inline constexpr Scheme kInt4Scheme{{Code::kInt4}};

// A view of a plain matrix in one of those schemes, which rounds each row as it is read. The result is the
// same on every machine. A weight that is not finite makes its scale NaN.
Tensor quantize(const Tensor& matrix, const Scheme& scheme);

}  // namespace quire
