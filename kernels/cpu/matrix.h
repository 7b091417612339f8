#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "kernels/cpu/quantized_strip.h"
#include "kernels/cpu/strip.h"
#include "kernels/element.h"

namespace quire::cpu {

// A weight matrix [outputs][inputs], packed into strips of 16 outputs whose depth is the inputs, and
// padded with zeros. In a gated matrix the strips alternate between gate and up.
struct PackedMatrix {
  static constexpr int kStripMultiple = 4;  // The widest tile of any instruction set.

  ElementType type = ElementType::kFloat32;  // If it is not quantized.
  std::optional<QuantizedStrip> quantized;
  int outputs = 0;  // If gated, of the gate alone.
  int inputs = 0;
  bool gated = false;
  std::byte* data = nullptr;            // bytes() of them, aligned to a cache line.
  int strip_multiple = kStripMultiple;  // Less will do for a kernel whose tiles are narrower.

  int depth() const { return round_up(inputs, quantized ? kBlockWeights : 2); }
  int strips() const { return round_up(ceil_div(outputs, kStripColumns) * (gated ? 2 : 1), strip_multiple); }
  std::size_t strip_bytes() const {
    if (quantized) return quantized->bytes;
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

// It has the packed matrix's form and inputs. A plain one is row-major, and need not be aligned.
struct MatrixPart {
  const std::byte* data = nullptr;
  int outputs = 0;
  const QuantizedMatrix* quantized = nullptr;
};

// Fills one strip of a matrix whose padding is zero. `parts` are stacked, or are gate and up.
void pack_strip(const PackedMatrix& matrix, std::span<const MatrixPart> parts, int strip);

// One output's weights, of a matrix that is not gated: an embedding.
void unpack_output(const PackedMatrix& matrix, int output, float* weights);

}  // namespace quire::cpu
