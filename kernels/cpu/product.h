#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/activation.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/task_split.h"
#include "kernels/cpu/thread_pool.h"

namespace quire::cpu {

// The CPU's dot instructions that a GEMM may use. They take rounded inputs.
struct Dots {
  bool bfloat16 = false;  // For a plain bfloat16 matrix.
  bool int8 = true;       // For a quantized one, but for FP8. Inputs are rounded in runs, with a scale each.
};

// out = in * transpose(matrix) + bias; then the activation if the matrix is gated, or else the nonlinearity.
// Promises  A row's bits do not depend on the other rows, or on how many there are.
// Bound by  the matrix's bytes for a few rows, multiply-adds for more.
// Twins     reference::linear, reference::activate, reference::apply.
struct Product {
  Rows in;
  PackedMatrix matrix;
  Rows out;
  Dots dots;
  std::byte* rounded = nullptr;  // rounded_bytes() of scratch.
  Activation activation;
  const float* bias = nullptr;  // Or one for each output: the gate's, and then up's.
  Nonlinearity nonlinearity = Nonlinearity::kNone;
  int first_column = 0;  // Of `out`, if not gated: a multiple of kStripColumns.

  // multiply() sets these.
  GemmTasks tasks;
  int first_task = 0;

  bool rounds_inputs() const {
    if (matrix.quantized) return dots.int8 && matrix.quantized->scheme.encoding.code != Code::kE4M3;
    return dots.bfloat16 && matrix.type == ElementType::kBFloat16;
  }
};

// Rounded inputs lie in spans of up to 128.
constexpr std::size_t rounded_bytes(int rows, int inputs) {
  return std::size_t{2} * rows * row_stride(round_up(inputs, 128));
}

// If the product rounds its inputs, this must be called for every row before multiply().
void round_row(const Product& product, int row);

// Hands a row on as it is multiplied, rounded or not, to a product whose matrix has the same form.
void copy_row(const Product& from, int from_row, const Product& to, int to_row);

// All go to the pool in one hand-off, and each task prefetches the weights of its thread's next. `next` are
// the products of the call after this one, if those are known. Only their matrices and row counts are read.
void multiply(std::span<Product> products, std::span<Product> next, ThreadPool& pool);

// Whether the dot instruction is native. Elsewhere it is emulated, and slower than plain floats.
bool has_bfloat16_dot();

}  // namespace quire::cpu
