#include "kernels/cpu/matrix.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/quantize.h"

namespace quire::cpu {
namespace {

// The source row of one column of a strip, or null for padding.
const std::byte* find_source(const PackedMatrix& matrix, std::span<const MatrixPart> parts, int strip,
                             int column) {
  if (matrix.gated) {
    parts = parts.subspan(strip % 2, 1);
    strip /= 2;
  }
  int output = strip * kStripColumns + column;
  for (const MatrixPart& part : parts) {
    if (output < part.outputs) {
      return part.data + std::ptrdiff_t{output} * matrix.inputs * bytes_of(matrix.type);
    }
    output -= part.outputs;
  }
  return nullptr;
}

// Deals a source row out to a column, `Run` bytes at a time.
template <std::size_t Run>
void spread(const std::byte* source, std::size_t bytes, std::byte* column) {
  for (; bytes >= Run; bytes -= Run, source += Run, column += kStripColumns * Run) {
    std::memcpy(column, source, Run);
  }
  std::memcpy(column, source, bytes);
}

using Sources = std::array<const std::byte*, kStripColumns>;

// Makes a plain strip of the sources' inputs from `first` up to `end`.
void pack_plain(ElementType type, const Sources& sources, int first, int end, std::byte* strip) {
  const std::size_t element_bytes = bytes_of(type);
  for (int column = 0; column < kStripColumns && sources[column]; ++column) {
    (type == ElementType::kFloat16 ? spread<2>
                                   : spread<4>)(sources[column] + first * element_bytes,
                                                (end - first) * element_bytes,
                                                strip + strip_index(type, 0, column) * element_bytes);
  }
}

float quantized_weight(WeightFormat format, const std::byte* strip, int input, int column) {
  const std::byte* block = strip + input / kBlockInputs * block_bytes(format);
  input %= kBlockInputs;
  const int byte = std::to_integer<int>(block[quad_offset(format, input) + column * kQuad + input % kQuad]);
  const int code = (byte >> code_shift(format, input)) % (1 << bits_of(format)) - code_offset(format);
  return static_cast<float>(code) *
         load_element(ElementType::kBFloat16, block, 2 * column + input / kGroupSize);
}

}  // namespace

void pack_strip(const PackedMatrix& matrix, std::span<const MatrixPart> parts, int strip) {
  Sources sources;
  for (int column = 0; column < kStripColumns; ++column)
    sources[column] = find_source(matrix, parts, strip, column);
  std::byte* target = matrix.strip(strip);
  if (!matrix.quantized()) return pack_plain(matrix.type, sources, 0, matrix.inputs, target);

  alignas(64) std::byte plain[kBlockInputs * kStripColumns * sizeof(float)] = {};
  for (int first = 0; first < matrix.inputs; first += kBlockInputs, target += block_bytes(matrix.format)) {
    const int end = std::min(first + kBlockInputs, matrix.inputs);
    if (end - first < kBlockInputs) std::ranges::fill(plain, std::byte{});
    pack_plain(matrix.type, sources, first, end, plain);
    std::memset(target, 0, block_bytes(matrix.format));
    quantize_block(matrix.type, plain, matrix.format, target);
  }
}

void unpack_output(const PackedMatrix& matrix, int output, float* weights) {
  const std::byte* strip = matrix.strip(output / kStripColumns);
  const int column = output % kStripColumns;
  for (int input = 0; input < matrix.inputs; ++input) {
    weights[input] = matrix.quantized()
                         ? quantized_weight(matrix.format, strip, input, column)
                         : load_element(matrix.type, strip, strip_index(matrix.type, input, column));
  }
}

}  // namespace quire::cpu
