#include "backend/host_data.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "checkpoint/quantize.h"
#include "kernels/lora.h"

namespace quire {
namespace {

// The weight's inputs of a matrix, in the form that it declares.
Tensor own_columns(const WeightDecl& weight, const Tensor& matrix) {
  const auto [first, count] = weight.inputs;
  if (weight.scheme && !matrix.quantized) return quantize(matrix, *weight.scheme, first, count);
  Tensor part = columns_of(matrix, first, count);
  if (!part.quantized) return part;
  const Scheme& given = part.quantized->scheme();
  if (!weight.scheme || given.cut_at(weight.scheme->group_size) != *weight.scheme) {
    fail("the matrix given for {} is quantized in another scheme", weight.source);
  }
  return part;
}

}  // namespace

std::vector<Tensor> own_matrix(const WeightDecl& weight, std::span<const Tensor> whole) {
  std::vector<Tensor> parts;
  int rows = 0;
  for (const Range& range : weight.outputs) {
    for (int start = 0; const Tensor& matrix : whole) {
      const int first = std::max(range.first - start, 0);
      const int count = std::min(range.end() - start, matrix.rows) - first;
      start += matrix.rows;
      if (count <= 0 || matrix.columns < weight.inputs.end()) continue;
      parts.push_back(rows_of(own_columns(weight, matrix), first, count));
      rows += count;
    }
  }
  if (rows != weight.rows()) fail("the matrix given for {} is too small", weight.source);
  return parts;
}

std::vector<float> own_vector(const WeightDecl& weight, std::span<const Tensor> whole) {
  const Tensor& vector = whole.front();
  std::vector<float> values;
  for (const Range& range : weight.outputs) {
    if (range.end() > vector.columns) fail("the vector given for {} is too short", weight.source);
    for (int i = range.first; i < range.end(); ++i)
      values.push_back(load_element(vector.type, vector.data.get(), i));
  }
  return values;
}

std::vector<float> rope_table(const PositionEncoding& encoding, int context) {
  std::vector<float> table;
  extend_rope_table(encoding, context, table);
  return table;
}

void extend_rope_table(const PositionEncoding& encoding, int context, std::vector<float>& table) {
  const std::size_t half = encoding.rope_frequencies.size();
  const auto known = static_cast<int>(table.size() / (2 * half));
  table.resize(2 * half * std::max(known, context));
  for (int position = known; position < context; ++position) {
    for (std::size_t i = 0; i < half; ++i) {
      // Rounded to a float, as it was in training.
      const double angle = static_cast<float>(position) * encoding.rope_frequencies[i];
      const double magnitude = encoding.rope_magnitude_of(i);
      table[2 * half * position + i] = static_cast<float>(magnitude * std::cos(angle));
      table[2 * half * position + half + i] = static_cast<float>(magnitude * std::sin(angle));
    }
  }
}

void assign_row_slots(const Batch& batch, int padded_rows, std::vector<std::int32_t>& row_slots) {
  row_slots.assign(std::max<std::size_t>(batch.tokens.size(), padded_rows), kNoAdapter);
  for (std::size_t i = 0; i < batch.adapters.size(); ++i)
    std::fill_n(row_slots.begin() + batch.slices[i].first_row, batch.slices[i].tokens, batch.adapters[i]);
}

// They ascend, so none is overwritten before it has moved.
void keep_output_rows(const Batch& batch, std::vector<std::int32_t>& row_slots) {
  for (int place = 0; const int row : batch.output_rows) row_slots[place++] = row_slots[row];
  row_slots.resize(batch.output_rows.size());
}

}  // namespace quire
