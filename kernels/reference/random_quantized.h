#pragma once

#include <memory>

#include "kernels/quantized_matrix.h"

namespace quire::reference {

// Every code and factor that the scheme allows may come up. The weights are at most about `size`.
std::shared_ptr<const QuantizedMatrix> random_quantized(const Scheme& scheme, int rows, int columns, int seed,
                                                        float size = 1);

}  // namespace quire::reference
