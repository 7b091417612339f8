#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/element.h"
#include "kernels/quantized_matrix.h"

namespace quire {

// A matrix in host memory; a vector is one row. A plain one is row-major, and need not be aligned. Its memory
// goes back to the system when the last copy is dropped, so loading never holds a whole checkpoint.
struct Tensor {
  ElementType type = ElementType::kFloat32;
  int rows = 0;
  int columns = 0;
  std::shared_ptr<const std::byte> data;
  int gap = 0;  // Elements between one row and the next. Only columns_of leaves any, for a GPU to load.
  std::shared_ptr<const QuantizedMatrix> quantized;  // If it is set, only `rows` and `columns` are too.

  std::size_t row_bytes() const { return std::size_t{1} * columns * bytes_of(type); }
  const std::byte* row(int index) const {
    return data.get() + std::size_t{1} * index * (columns + gap) * bytes_of(type);
  }
};

inline Tensor tensor_of(std::shared_ptr<const QuantizedMatrix> matrix) {
  return {.rows = matrix->rows(), .columns = matrix->columns(), .quantized = std::move(matrix)};
}

// Floats that outlive the view, as `rows` rows.
inline Tensor view_of(std::span<const float> values, int rows = 1) {
  return {.rows = rows,
          .columns = static_cast<int>(values.size() / rows),
          .data = {std::shared_ptr<void>(), std::as_bytes(values).data()}};
}

// A plain matrix that starts as zeros, and is given to fill_row(row, its bytes).
Tensor make_matrix(ElementType type, int rows, int columns,
                   const std::function<void(int, std::byte*)>& fill_row);

// Views, which share the matrix's memory. A quantized one can be cut only between blocks.
Tensor rows_of(const Tensor& matrix, int first, int count);
Tensor columns_of(const Tensor& matrix, int first, int count);

// Row i is the matrix's row source(i), or zeros if that is negative. `source` is not kept.
Tensor gather_rows(const Tensor& matrix, int rows, const std::function<int(int)>& source);

// The same for runs of `width` columns, which are never zeros. A quantized matrix's runs are whole blocks,
// and its scheme is cut at `width`.
Tensor gather_columns(const Tensor& matrix, int width, const std::function<int(int)>& source);

// All elements, row by row.
std::vector<float> floats_of(const Tensor& matrix);

}  // namespace quire
