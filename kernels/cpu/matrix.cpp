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

// Deals some of a source row out to a column, `Run` bytes at a time.
template <std::size_t Run>
void spread(const std::byte* source, std::size_t bytes, std::byte* column) {
  for (; bytes >= Run; bytes -= Run, source += Run, column += kStripColumns * Run) {
    std::memcpy(column, source, Run);
  }
  std::memcpy(column, source, bytes);
}

// A cache line of each row at a time, so that the strip's lines are complete before they leave the L1 cache.
template <std::size_t Run>
void interleave(std::span<const std::byte* const> rows, std::size_t row_bytes, std::byte* strip) {
  const auto spread_rows = [&](std::size_t first, auto bytes) {
    for (std::size_t column = 0; column < rows.size(); ++column) {
      spread<Run>(rows[column] + first, bytes, strip + first * kStripColumns + column * Run);
    }
  };
  std::size_t done = 0;
  for (; done + kLineBytes <= row_bytes; done += kLineBytes) {
    spread_rows(done, std::integral_constant<std::size_t, kLineBytes>());
  }
  spread_rows(done, row_bytes - done);
}

}  // namespace

void pack_strip(const PackedMatrix& matrix, std::span<const MatrixPart> parts, int strip) {
  const std::size_t row_bytes = std::size_t{1} * matrix.inputs * bytes_of(matrix.type);
  std::vector<QuantizedBlock> blocks(matrix.quantized ? matrix.quantized->blocks : 0);
  std::array<const std::byte*, kStripColumns> plain_rows{};
  std::size_t plain_count = 0;
  for (int column = 0; column < kStripColumns; ++column) {
    const auto [part, row] = find_source(matrix, parts, strip, column);
    if (!part) break;
    if (matrix.quantized) {
      part->quantized->read(row, blocks);
      matrix.quantized->pack(blocks, column, matrix.strip(strip));
    } else {
      plain_rows[plain_count++] = part->data + row * row_bytes;
    }
  }
  if (matrix.quantized) return;
  (matrix.type == ElementType::kFloat16
       ? interleave<2>
       : interleave<4>)(std::span(plain_rows).first(plain_count), row_bytes, matrix.strip(strip));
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
