#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/element.h"

namespace quire {

// A row-major matrix in host memory; a vector is one row. The data need not be aligned. Its memory
// goes back to the system when the last copy is dropped, so loading never holds a whole checkpoint.
struct Tensor {
  ElementType type = ElementType::kFloat32;
  int rows = 0;
  int columns = 0;
  std::shared_ptr<const std::byte> data;
  int gap = 0;  // Elements between one row and the next. Only columns_of leaves any, for a GPU to load.

  std::size_t row_bytes() const { return std::size_t{1} * columns * bytes_of(type); }
  const std::byte* row(int index) const {
    return data.get() + std::size_t{1} * index * (columns + gap) * bytes_of(type);
  }
};

// Floats that outlive the view, as `rows` rows.
inline Tensor view_of(std::span<const float> values, int rows = 1) {
  return {.rows = rows,
          .columns = static_cast<int>(values.size() / rows),
          .data = {std::shared_ptr<void>(), std::as_bytes(values).data()}};
}

// Views, which share the matrix's memory.
inline Tensor rows_of(const Tensor& matrix, int first, int count) {
  return {matrix.type, count, matrix.columns, {matrix.data, matrix.row(first)}, matrix.gap};
}

inline Tensor columns_of(const Tensor& matrix, int first, int count) {
  const std::byte* const start = matrix.row(0) + first * bytes_of(matrix.type);
  return {matrix.type, matrix.rows, count, {matrix.data, start}, matrix.gap + matrix.columns - count};
}

// Named tensors. A missing or mis-shaped one fails with the file, the tensor and the cause.
class Weights {
 public:
  virtual ~Weights() = default;

  virtual Tensor matrix(const std::string& name, int rows, int columns) = 0;
  virtual Tensor vector(const std::string& name, int length) = 0;
  // A tensor [count][rows][columns], as one matrix with all their rows.
  virtual Tensor stack(const std::string& name, int count, int rows, int columns) = 0;
  virtual bool contains(const std::string& name) const = 0;

  // None if it is missing or cannot be read, which reading it then reports.
  virtual std::optional<ElementType> type_of(const std::string& name) const = 0;

  // Whether both are there, and not as two names for the same stored tensor, as PyTorch saves tied weights.
  virtual bool holds_apart(const std::string& one, const std::string& other) const = 0;

  // The dtype that holds the most bytes.
  virtual ElementType main_type() const = 0;

  // The names of the tensors that nothing has asked for, under any of their names.
  virtual std::vector<std::string> unread() const = 0;

  // For the fingerprint: a digest of every byte of the tensors that have been read, whatever their path.
  virtual std::string identity() const = 0;
};

// Safetensors, PyTorch .bin files or the shards of Meta's release, all under transformers' tensor names.
std::unique_ptr<Weights> open_weights(const std::filesystem::path& folder);

// Any tensor that is asked for, as a function of its name and shape. Matrices are random, scaled to keep
// activations near 1, and vectors are near 1. contains() and holds_apart() are always false.
std::unique_ptr<Weights> dummy_weights(ElementType type);

}  // namespace quire
