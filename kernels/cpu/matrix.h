#pragma once

#include <cstddef>
#include <span>

#include "kernels/cpu/quantized_strip.h"
#include "kernels/cpu/strip.h"
#include "kernels/element.h"

namespace quire::cpu {

// A weight matrix [outputs][inputs], packed into strips of 16 outputs whose depth is the inputs, and
// padded with zeros. In a gated matrix the strips alternate between gate and up.
struct PackedMatrix {
  static constexpr int kStripMultiple = 4;  // The widest tile of any instruction set.

  ElementType type = ElementType::kFloat32;  // If quantized, of the source alone.
  WeightFormat format = WeightFormat::kPlain;
  int outputs = 0;  // If gated, of the gate alone.
  int inputs = 0;
  bool gated = false;
  std::byte* data = nullptr;  // bytes() of them, aligned to a cache line.

  bool quantized() const { return format != WeightFormat::kPlain; }
  int depth() const { return round_up(inputs, quantized() ? kBlockInputs : 2); }
  int strips() const { return round_up(ceil_div(outputs, kStripColumns) * (gated ? 2 : 1), kStripMultiple); }
  std::size_t strip_bytes() const {
    if (quantized()) return std::size_t{1} * depth() / kBlockInputs * block_bytes(format);
    return std::size_t{kStripColumns} * depth() * bytes_of(type);
  }
  std::size_t bytes() const { return strips() * strip_bytes(); }
  std::byte* strip(int index) const { return data + index * strip_bytes(); }

  // Of several matrices of this shape that lie end to end.
  PackedMatrix expert(int index) const {
    PackedMatrix matrix = *this;
    matrix.data += index * bytes();
    return matrix;
  }
};

// Row-major, of the packed matrix's type and inputs. It need not be aligned.
struct MatrixPart {
  const std::byte* data = nullptr;
  int outputs = 0;
};

// Fills one strip of a matrix whose padding is zero. `parts` are stacked, or are gate and up.
void pack_strip(const PackedMatrix& matrix, std::span<const MatrixPart> parts, int strip);

// One output's weights, of a matrix that is not gated: an embedding.
void unpack_output(const PackedMatrix& matrix, int output, float* weights);

}  // namespace quire::cpu
