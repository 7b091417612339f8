#include "checkpoint/quantize.h"

#include "kernels/quantization.h"

namespace quire {
namespace {

class RoundedMatrix final : public QuantizedMatrix {
 public:
  RoundedMatrix(const Tensor& plain, const Scheme& scheme)
      : QuantizedMatrix(scheme, plain.rows, plain.columns), plain_(plain) {}

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    std::vector<float> weights = floats_of(rows_of(plain_, row, 1));
    weights.resize(blocks.size() * kBlockWeights);
    const bool is_int8 = scheme() == kInt8Scheme;
    for (const float* first = weights.data(); QuantizedBlock& block : blocks) {
      const QuantizedGroup group =
          is_int8 ? quantize_group<WeightFormat::kInt8>(first) : quantize_group<WeightFormat::kInt4>(first);
      block.scale = group.scale;
      for (int i = 0; i < kBlockWeights; ++i) block.codes[i] = group.codes[i] + (is_int8 ? 128 : 8);
      first += kBlockWeights;
    }
  }

 private:
  Tensor plain_;
};

}  // namespace

Tensor quantize(const Tensor& matrix, const Scheme& scheme) {
  return tensor_of(std::make_shared<RoundedMatrix>(matrix, scheme));
}

}  // namespace quire
