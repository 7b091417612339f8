// A checkpoint's tensors in the one form that the ops take, however their family stores them.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/weights.h"

namespace quire {

// Where a checkpoint has a weight that is a stack of parts, such as the queries, the keys and the values.
struct TensorSource {
  std::vector<std::string> names;  // One for each part, or one that holds them all.
  std::vector<int> outputs;        // Of each part.
  int inputs = 1;

  // The kernels rotate channel i of a head with channel i + head_dim / 2. If this is not 0, the first two
  // parts have heads of this size with interleaved pairs. They are put in the kernels' order, which changes
  // no score.
  int interleaved_head_dim = 0;

  std::string text() const;

  // The parts of a matrix have one type. Those of a vector come end to end.
  std::vector<Tensor> read_matrix(Weights& weights) const;
  Tensor read_part(Weights& weights, int part) const;
  std::vector<float> read_vector(Weights& weights) const;
};

// Each row divided by its length, in `type`.
Tensor with_unit_rows(const Tensor& matrix, ElementType type);

// The matrix cut short, or continued with zeros, as parts to stack.
std::vector<Tensor> with_rows(const Tensor& matrix, int rows);

}  // namespace quire
