#pragma once

#include <memory>

#include "kernels/quantized_matrix.h"

namespace quire::reference {

// Every code and factor that the scheme allows may come up. In every scheme the weights' root mean square
// is within a factor of two or so of `size` / 3.
std::shared_ptr<const QuantizedMatrix> random_quantized(const Scheme& scheme, int rows, int columns, int seed,
                                                        float size = 1);

}  // namespace quire::reference
