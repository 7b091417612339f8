// What follows from a Program alone, so that no family or op can be forgotten in it.
#pragma once

#include <cstdint>
#include <string>

#include "backend/program.h"

namespace quire {

// As stored, without padding, and of all its experts.
std::int64_t weight_elements(const WeightDecl& weight);
std::int64_t weight_bytes(const WeightDecl& weight);

// Of all its matrices, beside which the vectors are nothing.
std::int64_t matrix_bytes(const Program& program);

// A text that differs whenever the arithmetic does. It leaves out the layout of the cache, which moves no
// bit.
std::string arithmetic_of(const Program& program);

}  // namespace quire
