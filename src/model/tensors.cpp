#include "model/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace quire {
namespace {

// `read` gives a tensor by its name and its number of rows. One that has several parts is read once.
template <typename Read>
std::vector<Tensor> read_parts(const TensorSource& source, const Read& read) {
  std::vector<Tensor> parts;
  Tensor stored;
  const std::string* stored_name = nullptr;
  for (const TensorPart& part : source.parts) {
    if (!stored_name || *stored_name != part.name) stored = read(part.name, part.blocks * part.block_rows);
    stored_name = &part.name;
    parts.push_back(rows_of(stored, part));
  }
  return parts;
}

}  // namespace

int HeadOrder::stored_row(int row) const {
  if (head_dim == 0) return row;
  const int half = head_dim / 2;
  const int head = row - row % head_dim;
  const int pair = row % half;
  const int side = row % head_dim / half;
  if (interleaved) return head + 2 * pair + side;
  const int rotated_pairs = rotated_channels / 2;
  if (pair < rotated_pairs) return head + side * rotated_pairs + pair;
  return side == 0 ? row + rotated_pairs : row;
}

std::vector<TensorPart> parts_of(const std::vector<std::string>& names, const std::vector<int>& rows,
                                 int blocks) {
  const int block_rows = std::reduce(rows.begin(), rows.end()) / blocks;
  std::vector<TensorPart> parts;
  for (int first = 0; const int count : rows) {
    if (names.size() == rows.size()) {
      parts.emplace_back(names[parts.size()], count);
    } else {
      parts.emplace_back(names.front(), blocks, block_rows, Range{first, count / blocks});
    }
    first += count / blocks;
  }
  return parts;
}

std::string TensorSource::text() const {
  std::vector<std::string> texts;
  for (const auto& [name, blocks, block_rows, in_block, order] : parts) {
    std::string& text = texts.emplace_back(name);
    if (in_block.count < block_rows) {
      text += fmt::format(" ({} to {} of each {})", in_block.first, in_block.end(), block_rows);
    }
    if (order.head_dim == 0) continue;
    text += order.interleaved ? " (interleaved)" : fmt::format(" ({} rotate)", order.rotated_channels);
  }
  const bool is_changed = offset != 0 || scale != 1;
  return fmt::format("{}{}", fmt::join(texts, " + "),
                     is_changed ? fmt::format(", plus {}, times {}", offset, scale) : "");
}

std::vector<Tensor> TensorSource::read_matrix(Weights& weights) const {
  return read_parts(*this,
                    [&](const std::string& name, int rows) { return weights.matrix(name, rows, inputs); });
}

std::vector<float> TensorSource::read_vector(Weights& weights) const {
  const auto read_column = [&](const std::string& name, int length) {
    Tensor vector = weights.vector(name, length);
    std::swap(vector.rows, vector.columns);
    return vector;
  };
  std::vector<float> values;
  for (const Tensor& part : read_parts(*this, read_column)) {
    for (const float stored : floats_of(part)) values.push_back((stored + offset) * scale);
  }
  return values;
}

Tensor rows_of(const Tensor& stored, const TensorPart& part) {
  const Range taken = part.in_block;
  if (part.blocks == 1 && part.order.head_dim == 0) return rows_of(stored, taken.first, taken.count);
  return gather_rows(stored, part.blocks * taken.count, [&](int row) {
    const int from = part.order.stored_row(row);
    return from / taken.count * part.block_rows + taken.first + from % taken.count;
  });
}

Tensor block_of(const Tensor& matrix, Range rows, Range columns) {
  if (rows == Range{0, matrix.rows} && columns == Range{0, matrix.columns}) return matrix;
  const Tensor cut =
      columns_of(matrix, columns.first, std::min(columns.count, matrix.columns - columns.first));
  return make_matrix(matrix.type, rows.count, columns.count, [&](int row, std::byte* to) {
    if (rows.first + row < matrix.rows) std::memcpy(to, cut.row(rows.first + row), cut.row_bytes());
  });
}

Tensor in_float32(const Tensor& matrix) {
  const auto values = std::make_shared<std::vector<float>>(floats_of(matrix));
  return {
      ElementType::kFloat32, matrix.rows, matrix.columns, {values, std::as_bytes(std::span(*values)).data()}};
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
  return {matrix, gather_rows(matrix, rows - matrix.rows, [](int) { return -1; })};
}

}  // namespace quire
