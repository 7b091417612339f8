#pragma once

#include <cstddef>

#include "kernels/cpu/strip.h"

namespace quire::cpu {

// Activations: rows of floats. A row has row_stride(columns) floats, and those beyond its columns are
// zero, so that kernels can work in whole vectors.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int stride = 0;

  float* operator[](int row) const { return data + std::ptrdiff_t{row} * stride; }
  Rows slice(int first_row, int length) const { return {(*this)[first_row], length, stride}; }
};

// The odd cache line keeps the rows of a tile out of each other's cache sets.
constexpr int row_stride(int columns) { return round_up(columns, 64) + 16; }

}  // namespace quire::cpu
