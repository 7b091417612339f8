#pragma once

#include "checkpoint/quantize.h"

namespace quire {

inline Tensor quantize(const Tensor& matrix, const Scheme& scheme) {
  return quantize(matrix, scheme, 0, matrix.columns);
}

}  // namespace quire
