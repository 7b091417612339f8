#include "checkpoint/tensor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace quire {
namespace {

class ChosenRows final : public QuantizedMatrix {
 public:
  ChosenRows(std::shared_ptr<const QuantizedMatrix> whole, std::vector<int> sources)
      : QuantizedMatrix(whole->scheme(), static_cast<int>(sources.size()), whole->columns()),
        whole_(std::move(whole)),
        sources_(std::move(sources)) {}

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    if (sources_[row] >= 0) return whole_->read(sources_[row], blocks);
    std::ranges::fill(blocks, QuantizedBlock());
  }

 private:
  std::shared_ptr<const QuantizedMatrix> whole_;
  std::vector<int> sources_;
};

class ChosenBlocks final : public QuantizedMatrix {
 public:
  ChosenBlocks(std::shared_ptr<const QuantizedMatrix> whole, int cut, int columns, std::vector<int> sources)
      : QuantizedMatrix(whole->scheme().cut_at(cut), whole->rows(), columns),
        whole_(std::move(whole)),
        sources_(std::move(sources)) {
    if (cut % kBlockWeights != 0) {
      fail("quantized weights cannot be cut at input {}, which is no multiple of {}", cut, kBlockWeights);
    }
  }

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    std::vector<QuantizedBlock> all(whole_->row_blocks());
    whole_->read(row, all);
    std::ranges::transform(sources_, blocks.begin(), [&](int source) { return all[source]; });
  }

 private:
  std::shared_ptr<const QuantizedMatrix> whole_;
  std::vector<int> sources_;
};

std::vector<int> listed(int count, const std::function<int(int)>& element) {
  std::vector<int> list(count);
  for (int i = 0; i < count; ++i) list[i] = element(i);
  return list;
}

}  // namespace

Tensor make_matrix(ElementType type, int rows, int columns,
                   const std::function<void(int, std::byte*)>& fill_row) {
  Tensor matrix{type, rows, columns};
  const auto memory = std::make_shared<std::byte[]>(rows * matrix.row_bytes());
  for (int row = 0; row < rows; ++row) fill_row(row, memory.get() + row * matrix.row_bytes());
  matrix.data = {memory, memory.get()};
  return matrix;
}

Tensor rows_of(const Tensor& matrix, int first, int count) {
  if (count == matrix.rows) return matrix;
  if (matrix.quantized) return gather_rows(matrix, count, [&](int row) { return first + row; });
  return {matrix.type, count, matrix.columns, {matrix.data, matrix.row(first)}, matrix.gap};
}

Tensor columns_of(const Tensor& matrix, int first, int count) {
  if (count == matrix.columns) return matrix;
  if (matrix.quantized) {
    const auto source = [&](int block) { return first / kBlockWeights + block; };
    return tensor_of(std::make_shared<ChosenBlocks>(matrix.quantized, first, count,
                                                    listed(ceil_div(count, kBlockWeights), source)));
  }
  const std::byte* const start = matrix.row(0) + first * bytes_of(matrix.type);
  return {matrix.type, matrix.rows, count, {matrix.data, start}, matrix.gap + matrix.columns - count};
}

Tensor gather_rows(const Tensor& matrix, int rows, const std::function<int(int)>& source) {
  if (matrix.quantized)
    return tensor_of(std::make_shared<ChosenRows>(matrix.quantized, listed(rows, source)));
  return make_matrix(matrix.type, rows, matrix.columns, [&](int row, std::byte* to) {
    if (const int from = source(row); from >= 0) std::memcpy(to, matrix.row(from), matrix.row_bytes());
  });
}

Tensor gather_columns(const Tensor& matrix, int width, const std::function<int(int)>& source) {
  if (matrix.quantized) {
    const auto source_block = [&](int block) {
      const int column = block * kBlockWeights;
      return (source(column / width) * width + column % width) / kBlockWeights;
    };
    return tensor_of(std::make_shared<ChosenBlocks>(matrix.quantized, width, matrix.columns,
                                                    listed(matrix.quantized->row_blocks(), source_block)));
  }
  const std::size_t run_bytes = std::size_t{1} * width * bytes_of(matrix.type);
  return make_matrix(matrix.type, matrix.rows, matrix.columns, [&](int row, std::byte* to) {
    for (int run = 0; run < matrix.columns / width; ++run) {
      std::memcpy(to + run * run_bytes, matrix.row(row) + source(run) * run_bytes, run_bytes);
    }
  });
}

std::vector<float> floats_of(const Tensor& matrix) {
  if (matrix.quantized) return matrix.quantized->dequantized();
  std::vector<float> values;
  for (int row = 0; row < matrix.rows; ++row) {
    for (int i = 0; i < matrix.columns; ++i) values.push_back(load_element(matrix.type, matrix.row(row), i));
  }
  return values;
}

}  // namespace quire
