#include "kernels/quantized_matrix.h"

#include <algorithm>

namespace quire {
namespace {

float value_of(const Encoding& encoding, std::uint8_t code, float zero_point) {
  if (encoding.code == Code::kE4M3) return e4m3_value(code);
  if (encoding.code == Code::kE2M1) return 0.5f * kDoubledE2M1Values[code];
  if (encoding.code == Code::kNonlinear4) return kNonlinear4Values[code];
  if (encoding.offset == Offset::kCentred)
    return static_cast<float>(code - (1 << (bits_of(encoding.code) - 1)));
  return static_cast<float>(code) - (encoding.offset == Offset::kZeroPoint ? zero_point : 0);
}

float factor_of(Subscale kind, std::int8_t stored) {
  if (kind == Subscale::kNone) return 1;
  return kind == Subscale::kE4M3 ? e4m3_value(stored) : static_cast<float>(stored);
}

}  // namespace

void dequantize(const Encoding& encoding, const QuantizedBlock& block,
                std::span<float, kBlockWeights> weights) {
  for (int subgroup = 0, first = 0; first < kBlockWeights; ++subgroup, first += encoding.subgroup_size) {
    const float scale = block.scale * factor_of(encoding.subscale, block.subscales[subgroup]);
    const float minimum = encoding.offset == Offset::kMinimum
                              ? block.offset * factor_of(encoding.subscale, block.subminimums[subgroup])
                              : 0;
    for (int i = first; i < first + encoding.subgroup_size; ++i) {
      weights[i] = scale * value_of(encoding, block.codes[i], block.offset) + minimum;
    }
  }
}

std::vector<float> QuantizedMatrix::dequantized() const {
  std::vector<QuantizedBlock> blocks(row_blocks());
  std::vector<float> all;
  all.reserve(std::size_t{1} * rows_ * columns_);
  for (int row = 0; row < rows_; ++row) {
    read(row, blocks);
    for (int first = 0; first < columns_; first += kBlockWeights) {
      std::array<float, kBlockWeights> weights{};
      dequantize(scheme_.encoding, blocks[first / kBlockWeights], weights);
      all.insert(all.end(), weights.begin(), weights.begin() + std::min(kBlockWeights, columns_ - first));
    }
  }
  return all;
}

}  // namespace quire
