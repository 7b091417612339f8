#include "kernels/cpu/matrix.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace quire::cpu {
namespace {

struct SourceRow {
  const MatrixPart* part = nullptr;  // Null for padding.
  int row = 0;
};

SourceRow find_source(const PackedMatrix& matrix, std::span<const MatrixPart> parts, int strip, int column) {
  if (matrix.gated) {
    parts = parts.subspan(strip % 2, 1);
    strip /= 2;
  }
  int output = strip * kStripColumns + column;
  for (const MatrixPart& part : parts) {
    if (output < part.outputs) return {&part, output};
    output -= part.outputs;
  }
  return {};
}

// Deals a source row out to a column, `Run` bytes at a time.
template <std::size_t Run>
void spread(const std::byte* source, std::size_t bytes, std::byte* column) {
  for (; bytes >= Run; bytes -= Run, source += Run, column += kStripColumns * Run) {
    std::memcpy(column, source, Run);
  }
  std::memcpy(column, source, bytes);
}

}  // namespace

void pack_strip(const PackedMatrix& matrix, std::span<const MatrixPart> parts, int strip) {
  const std::size_t element_bytes = bytes_of(matrix.type);
  const std::size_t row_bytes = matrix.inputs * element_bytes;
  std::vector<QuantizedBlock> blocks(matrix.quantized ? matrix.quantized->blocks : 0);
  for (int column = 0; column < kStripColumns; ++column) {
    const auto [part, row] = find_source(matrix, parts, strip, column);
    if (!part) return;
    if (matrix.quantized) {
      part->quantized->read(row, blocks);
      matrix.quantized->pack(blocks, column, matrix.strip(strip));
    } else {
      (matrix.type == ElementType::kFloat16
           ? spread<2>
           : spread<4>)(part->data + row * row_bytes, row_bytes,
                        matrix.strip(strip) + strip_index(matrix.type, 0, column) * element_bytes);
    }
  }
}

void unpack_output(const PackedMatrix& matrix, int output, float* weights) {
  const std::byte* strip = matrix.strip(output / kStripColumns);
  const int column = output % kStripColumns;
  if (!matrix.quantized) {
    for (int input = 0; input < matrix.inputs; ++input) {
      weights[input] = load_element(matrix.type, strip, strip_index(matrix.type, input, column));
    }
    return;
  }
  for (int first = 0; first < matrix.inputs; first += kBlockWeights) {
    std::array<float, kBlockWeights> block{};
    dequantize(matrix.quantized->scheme.encoding,
               matrix.quantized->unpack(strip, column, first / kBlockWeights), block);
    std::copy_n(block.begin(), std::min(kBlockWeights, matrix.inputs - first), weights + first);
  }
}

}  // namespace quire::cpu
