#include "kernels/reference/random_quantized.h"

#include <random>

namespace quire::reference {
namespace {

// The largest that a code's value times a subscale can be. Most of E4M3's values are far below its largest,
// so it counts as the even spread, or the constant, that has their root mean square.
float reach_of(const Encoding& encoding) {
  constexpr float kSubscales[] = {1, 128, 15, 100};
  constexpr float kValues[] = {2, 4, 8, 16, 32, 128, 127, 6, 173};  // By Code.
  return kValues[static_cast<int>(encoding.code)] * kSubscales[static_cast<int>(encoding.subscale)];
}

class RandomMatrix final : public QuantizedMatrix {
 public:
  RandomMatrix(const Scheme& scheme, int rows, int columns, int seed, float size)
      : QuantizedMatrix(scheme, rows, columns), seed_(seed), size_(size) {}

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    const Encoding& encoding = scheme().encoding;
    const int codes = 1 << bits_of(encoding.code);
    std::seed_seq seeds{seed_, row};
    std::minstd_rand random(seeds);
    const auto below = [&](int end) { return static_cast<int>(random() / 7 % end); };
    const auto real = [&](float size) {
      return round_to(scheme().scale_type, size * static_cast<float>(below(2001) - 1000) / 1000);
    };
    const auto factor = [&] {
      if (encoding.subscale == Subscale::kInt8) return static_cast<std::int8_t>(below(256) - 128);
      return static_cast<std::int8_t>(below(encoding.subscale == Subscale::kUint4 ? 16 : 127));
    };
    QuantizedBlock block;
    for (int index = 0; index < row_blocks(); blocks[index++] = block) {
      if (index * kBlockWeights % scheme().group_size == 0) {
        block.scale = real(size_ / reach_of(encoding));
        block.offset = encoding.offset == Offset::kZeroPoint
                           ? static_cast<float>(below(codes))
                           : real(size_ / reach_of(encoding) * static_cast<float>(codes) / 2);
      }
      for (std::uint8_t& code : block.codes) {
        code = below(codes);
        if (encoding.code == Code::kE4M3 && code % 128 == 127) --code;
      }
      block.subscales = {factor(), factor()};
      block.subminimums = {factor(), factor()};
    }
  }

 private:
  int seed_;
  float size_;
};

}  // namespace

std::shared_ptr<const QuantizedMatrix> random_quantized(const Scheme& scheme, int rows, int columns, int seed,
                                                        float size) {
  return std::make_shared<RandomMatrix>(scheme, rows, columns, seed, size);
}

}  // namespace quire::reference
