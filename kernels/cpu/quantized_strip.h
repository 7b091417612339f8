// A strip (see strip.h) of quantized weights (kernels/scheme.h). It has these planes, as far as its scheme
// does:
//   scales, offsets          [group][column], in the scheme's type. Zero points are bytes
//   subscales, subminimums   [subgroup][column], bytes. Four-bit ones share a byte, the subscale low
//   codes                    [block][line]. A block has as many cache lines as a code has bits
// The small planes come first, so that a prefetch in address order has them ready for the first block.
//
// A line of codes is [column][4]: each byte has a field for each of several quads. A quad is four consecutive
// inputs, which is what a dot instruction takes for each 32-bit lane. A code of 3, 5 or 6 bits has its upper
// bits in a second field, in the block's last lines. Only FP8 codes are simply [input][column].
#pragma once

#include <algorithm>
#include <bit>
#include <span>

#include "kernels/cpu/strip.h"
#include "kernels/quantized_matrix.h"

namespace quire::cpu {

inline constexpr int kQuad = 4;
inline constexpr int kBlockQuads = kBlockWeights / kQuad;
static_assert(kQuad * kStripColumns == kLineBytes);

struct CodeField {
  int bits = 0;
  int line = 0;
  int shift = 0;
};

constexpr CodeField low_field(int code_bits, int quad) {
  const int bits = static_cast<int>(std::bit_floor<unsigned>(code_bits));
  return {bits, quad * bits / 8, quad * bits % 8};
}

constexpr CodeField high_field(int code_bits, int quad) {
  const int low_bits = low_field(code_bits, quad).bits;
  const int bits = code_bits - low_bits;
  return {bits, low_bits + quad * bits / 8, quad * bits % 8};
}

struct QuantizedStrip {
  QuantizedStrip(const Scheme& of, int inputs);

  // One column's blocks, to and from a strip of this layout.
  void pack(std::span<const QuantizedBlock> row, int column, std::byte* strip) const;
  QuantizedBlock unpack(const std::byte* strip, int column, int block) const;

  Scheme scheme;
  int encoding_index;  // In kEncodings.
  int blocks;
  int group_blocks;

  // Where the planes after the scales begin, and the end.
  int offsets;
  int subscales;
  int subminimums;
  int codes;
  int bytes;
};

}  // namespace quire::cpu
