// The twins of the attention library's operations (kernels/operator.h), with sums in double.
//
// Operands are in host memory, with good ids and lengths. Each gives the output, unrounded, and leaves `out`.
#pragma once

#include <vector>

#include "kernels/operator.h"

namespace quire::reference {

std::vector<float> run(const op::Paged& paged);
std::vector<float> run(const op::Fused& fused);  // Writes the caches.
std::vector<float> run(const op::Dense& dense);

}  // namespace quire::reference
