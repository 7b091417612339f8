// A checkpoint's tensors in the one form that the ops take, however their family stores them.
#pragma once

#include <string>
#include <vector>

#include "backend/shard.h"
#include "checkpoint/weights.h"

namespace quire {

// The kernels rotate channel i of a head with channel i + head_dim / 2. Queries and keys that pair other
// channels are put in the kernels' order, which changes no score.
struct HeadOrder {
  int head_dim = 0;  // 0 leaves all rows in place.
  bool interleaved = false;
  int rotated_channels = 0;  // If not interleaved, the first half of these pairs with the second.

  int stored_row(int row) const;
};

// Some rows of a stored tensor: the same ones of each of its equal blocks. A vector's rows are its elements.
struct TensorPart {
  TensorPart(std::string tensor, int rows) : TensorPart(std::move(tensor), 1, rows, {0, rows}) {}
  TensorPart(std::string tensor, int block_count, int rows_in_block, Range taken)
      : name(std::move(tensor)), blocks(block_count), block_rows(rows_in_block), in_block(taken) {}

  std::string name;
  int blocks;
  int block_rows;
  Range in_block;
  HeadOrder order;

  int rows() const { return blocks * in_block.count; }
};

// Parts of these sizes: one from each tensor, or all from one, in which each block has its share of each.
std::vector<TensorPart> parts_of(const std::vector<std::string>& names, const std::vector<int>& rows,
                                 int blocks = 1);

// Where a checkpoint has a weight that is a stack of parts, such as the queries, the keys and the values.
struct TensorSource {
  std::vector<TensorPart> parts;
  int inputs = 1;

  // A vector's elements become (stored + offset) * scale.
  float offset = 0;
  float scale = 1;

  std::string text() const;

  // The parts of a vector come end to end.
  std::vector<Tensor> read_matrix(Weights& weights) const;
  std::vector<float> read_vector(Weights& weights) const;
};

// The part's rows of `stored`. They are a view of it if they lie together there.
Tensor rows_of(const Tensor& stored, const TensorPart& part);

// These rows and columns, with zeros for those that the matrix lacks. Of a quantized one, only the whole.
Tensor block_of(const Tensor& matrix, Range rows, Range columns);

Tensor in_float32(const Tensor& matrix);

// Each row divided by its length, in `type`.
Tensor with_unit_rows(const Tensor& matrix, ElementType type);

// The matrix cut short, or continued with zeros, as parts to stack.
std::vector<Tensor> with_rows(const Tensor& matrix, int rows);

}  // namespace quire
