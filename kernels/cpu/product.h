#pragma once

#include <cstddef>

#include "kernels/activation.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/rows.h"

namespace quire::cpu {

// out = in * transpose(matrix); with a gated matrix, the activation of that.
// Promises  A row's bits do not depend on the other rows, or on how many there are.
// Bound by  the matrix's bytes for a few rows, multiply-adds for more.
// Twins     reference::linear, reference::activate.
struct Product {
  Rows in;
  PackedMatrix matrix;
  Rows out;
  bool bfloat16_dot = false;     // A plain bfloat16 matrix goes through the CPU's bfloat16 dot instruction.
  std::byte* rounded = nullptr;  // rounded_bytes() of scratch, aligned to a cache line.

  // Only for prefetching: the threads that share the tasks evenly, and the matrix that they will take next.
  int threads = 1;
  const PackedMatrix* next_matrix = nullptr;

  Activation activation;

  // A quantized matrix is multiplied by inputs that are rounded to 8 bits, in groups with their own scales.
  bool rounds_inputs() const {
    return matrix.quantized() || (bfloat16_dot && matrix.type == ElementType::kBFloat16);
  }
};

constexpr std::size_t rounded_bytes(int rows, int inputs) {
  return std::size_t{2} * rows * row_stride(inputs);
}

// If the product rounds its inputs, this must be called for every row before any task runs.
void round_row(const Product& product, int row);

// Tasks write disjoint outputs. Each prefetches the next one's weights, so a thread should take a run.
int count_tasks(const Product& product);
void run_task(const Product& product, int task);

// Whether the dot instruction is native. Elsewhere it is emulated, and slower than plain floats.
bool has_bfloat16_dot();

}  // namespace quire::cpu
