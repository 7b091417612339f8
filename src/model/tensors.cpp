#include "model/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "base/error.h"

namespace quire {
namespace {

// A matrix that starts as zeros, and is given to fill_row(row, its bytes).
template <typename FillRow>
Tensor make_matrix(ElementType type, int rows, int columns, const FillRow& fill_row) {
  Tensor matrix{type, rows, columns};
  const auto memory = std::make_shared<std::byte[]>(rows * matrix.row_bytes());
  for (int row = 0; row < rows; ++row) fill_row(row, memory.get() + row * matrix.row_bytes());
  matrix.data = {memory, memory.get()};
  return matrix;
}

// Where an interleaved checkpoint has a channel of some heads.
int interleaved_place(int channel, int head_dim) {
  const int in_head = channel % head_dim;
  const int pairs = head_dim / 2;
  return channel - in_head + 2 * (in_head % pairs) + in_head / pairs;
}

Tensor deinterleaved(const Tensor& heads, int head_dim) {
  return make_matrix(heads.type, heads.rows, heads.columns, [&](int row, std::byte* to) {
    std::memcpy(to, heads.row(interleaved_place(row, head_dim)), heads.row_bytes());
  });
}

int sum_of(std::span<const int> counts) { return std::reduce(counts.begin(), counts.end()); }

Tensor in_kernel_order(const TensorSource& source, int part, Tensor stored) {
  const int head_dim = source.interleaved_head_dim;
  return head_dim > 0 && part < 2 ? deinterleaved(stored, head_dim) : std::move(stored);
}

// `read` gives a tensor by its name and its number of rows.
template <typename Read>
std::vector<Tensor> read_parts(const TensorSource& source, const Read& read) {
  const bool is_packed = source.names.size() < source.outputs.size();
  const Tensor packed = is_packed ? read(source.names[0], sum_of(source.outputs)) : Tensor();
  std::vector<Tensor> parts;
  for (int first = 0; const int rows : source.outputs) {
    const int part = static_cast<int>(parts.size());
    parts.push_back(in_kernel_order(
        source, part, is_packed ? rows_of(packed, first, rows) : read(source.names[part], rows)));
    first += rows;
  }
  return parts;
}

}  // namespace

std::string TensorSource::text() const {
  return fmt::format("{}{}", fmt::join(names, " + "), interleaved_head_dim > 0 ? ", interleaved" : "");
}

std::vector<Tensor> TensorSource::read_matrix(Weights& weights) const {
  std::vector<Tensor> parts = read_parts(
      *this, [&](const std::string& name, int rows) { return weights.matrix(name, rows, inputs); });
  for (const Tensor& part : parts) {
    if (part.type == parts[0].type) continue;
    fail("the tensors {} must have one type, but are {} and {}", fmt::join(names, ", "),
         name_of(parts[0].type), name_of(part.type));
  }
  return parts;
}

Tensor TensorSource::read_part(Weights& weights, int part) const {
  if (names.size() < outputs.size()) return read_matrix(weights)[part];
  return in_kernel_order(*this, part, weights.matrix(names[part], outputs[part], inputs));
}

std::vector<float> TensorSource::read_vector(Weights& weights) const {
  const auto read_column = [&](const std::string& name, int length) {
    Tensor vector = weights.vector(name, length);
    std::swap(vector.rows, vector.columns);
    return vector;
  };
  std::vector<float> values;
  for (const Tensor& part : read_parts(*this, read_column)) {
    for (int i = 0; i < part.rows; ++i) values.push_back(load_element(part.type, part.data.get(), i));
  }
  return values;
}

Tensor with_unit_rows(const Tensor& matrix, ElementType type) {
  constexpr double kLeastLength = 1e-12;  // As in PyTorch's normalize.
  std::vector<float> values(matrix.columns);
  return make_matrix(type, matrix.rows, matrix.columns, [&](int row, std::byte* to) {
    double squares = 0;
    for (int i = 0; i < matrix.columns; ++i) {
      values[i] = load_element(matrix.type, matrix.row(row), i);
      squares += double{values[i]} * values[i];
    }
    const auto length = static_cast<float>(std::max(std::sqrt(squares), kLeastLength));
    for (int i = 0; i < matrix.columns; ++i) store_element(type, to, i, values[i] / length);
  });
}

std::vector<Tensor> with_rows(const Tensor& matrix, int rows) {
  if (rows <= matrix.rows) return {rows_of(matrix, 0, rows)};
  return {matrix, make_matrix(matrix.type, rows - matrix.rows, matrix.columns, [](int, std::byte*) {})};
}

}  // namespace quire
