#include "kernels/reference/widen.h"

#include <cmath>

#include "kernels/value_shift.h"

namespace quire::reference {

Floats widen(const QuantizedMatrix& matrix, ElementType type) {
  const Encoding& encoding = matrix.scheme().encoding;
  const bool has_minimum = encoding.offset == Offset::kMinimum;
  std::vector<QuantizedBlock> blocks(matrix.row_blocks());
  Floats weights;
  for (int row = 0; row < matrix.rows(); ++row) {
    matrix.read(row, blocks);
    std::array<float, kBlockWeights> values{};
    for (int column = 0; column < matrix.columns(); ++column) {
      const QuantizedBlock& block = blocks[column / kBlockWeights];
      const int index = column % kBlockWeights;
      if (index == 0) {
        dequantize({encoding.code, encoding.offset},
                   {.codes = block.codes, .scale = 1, .offset = has_minimum ? 0 : block.offset}, values);
      }
      const int subgroup = index / encoding.subgroup_size;
      float subscale = encoding.subscale == Subscale::kNone ? 1 : block.subscales[subgroup];
      if (encoding.subscale == Subscale::kE4M3) subscale = e4m3_value(block.subscales[subgroup]);
      const float subminimum = encoding.subscale == Subscale::kNone ? 1 : block.subminimums[subgroup];
      const float scale = round_to(type, std::ldexp(block.scale * subscale, kValueShift));
      const float minimum = has_minimum ? round_to(type, block.offset * subminimum) : 0;
      weights.push_back(round_to(type, std::fma(std::ldexp(values[index], -kValueShift), scale, minimum)));
    }
  }
  return weights;
}

}  // namespace quire::reference
