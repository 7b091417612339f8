#include "checkpoint/quantize.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/random_floats.h"

namespace quire {
namespace {

constexpr int kRoundedColumns = 299;  // The last block is short, and so is the last group.
constexpr std::array kRoundingSchemes{kInt8Scheme, kInt4Scheme, kFp8Scheme};

// Heavy tails reach FP8's subnormal numbers.
Tensor heavy_tailed_matrix(ElementType type) {
  std::mt19937 random(1);
  return make_matrix(type, 8, kRoundedColumns, [&](int, std::byte* row) {
    const std::vector<float> values = random_floats(kRoundedColumns, random);
    for (int i = 0; i < kRoundedColumns; ++i) store_element(type, row, i, values[i] * std::abs(values[i]));
  });
}

// The values that a block's scale can give, in order.
std::vector<float> levels_of(const Scheme& scheme, QuantizedBlock block) {
  std::vector<float> levels;
  for (int code = 0; code < 1 << bits_of(scheme.encoding.code); ++code) {
    std::array<float, kBlockWeights> weights{};
    block.codes[0] = code;
    dequantize(scheme.encoding, block, weights);
    if (!std::isnan(weights[0])) levels.push_back(weights[0]);
  }
  std::ranges::sort(levels);
  return levels;
}

TEST(Quantize, GivesEachWeightTheNearestValueOfItsScale) {
  const Tensor plain = heavy_tailed_matrix(ElementType::kBFloat16);
  const std::vector<float> exact = floats_of(plain);
  for (const Scheme& scheme : kRoundingSchemes) {
    const Tensor rounded = quantize(plain, scheme);
    const std::vector<float> got = floats_of(rounded);
    std::vector<QuantizedBlock> blocks(rounded.quantized->row_blocks());
    for (int at = 0; at < std::ssize(exact); ++at) {
      if (at % kRoundedColumns == 0) rounded.quantized->read(at / kRoundedColumns, blocks);
      const std::vector<float> levels = levels_of(scheme, blocks[at % kRoundedColumns / kBlockWeights]);
      const auto above = std::lower_bound(levels.begin() + 1, levels.end() - 1, exact[at]);
      const float least = std::min(std::abs(above[0] - exact[at]), std::abs(above[-1] - exact[at]));
      const float slack = (above[0] - above[-1]) * (scheme == kInt4Scheme ? 0.08f : 1e-4f);
      ASSERT_LE(std::abs(got[at] - exact[at]), least + slack) << text_of(scheme) << " at " << at;
    }
  }
}

TEST(Quantize, LosesLittleMoreOfNormalWeightsThanItsBitsMust) {
  std::mt19937 random(2);
  const std::vector<float> exact = random_floats(1 << 15, random);
  for (const auto& [scheme, most] :
       {std::pair(kInt8Scheme, 0.0055), std::pair(kFp8Scheme, 0.027), std::pair(kInt4Scheme, 0.076)}) {
    const std::vector<float> got = floats_of(quantize(view_of(exact, 8), scheme));
    const double error = std::inner_product(got.begin(), got.end(), exact.begin(), 0.0, std::plus(),
                                            [](double a, double b) { return (a - b) * (a - b); });
    EXPECT_LT(std::sqrt(error / std::ssize(exact)), most) << text_of(scheme);
  }
}

TEST(Quantize, IsTheSameOnEveryInstructionSet) {
  for (const ElementType type : {ElementType::kFloat32, ElementType::kBFloat16, ElementType::kFloat16}) {
    const Tensor plain = heavy_tailed_matrix(type);
    for (const Scheme& scheme : kRoundingSchemes) {
      const std::vector<float> wanted = floats_of(quantize(view_of(floats_of(plain), plain.rows), scheme));
      for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
        hwy::SetSupportedTargetsForTest(target);
        EXPECT_EQ(floats_of(quantize(plain, scheme)), wanted) << text_of(scheme) << hwy::TargetName(target);
      }
      hwy::SetSupportedTargetsForTest(0);
    }
  }
}

TEST(Quantize, KeepsZerosAndSpoilsOnlyTheGroupOfAWeightThatIsNotFinite) {
  for (const Scheme& scheme : kRoundingSchemes) {
    for (const float odd : {INFINITY, -INFINITY, NAN, 1e-44f}) {
      std::vector<float> exact(2 * scheme.group_size);
      exact[5] = odd;
      const std::vector<float> got = floats_of(quantize(view_of(exact), scheme));
      for (int i = 0; i < std::ssize(got); ++i) {
        const bool is_spoilt = i < scheme.group_size && !std::isfinite(odd);
        ASSERT_TRUE(is_spoilt ? std::isnan(got[i]) : got[i] == 0) << text_of(scheme) << odd << " at " << i;
      }
    }
  }
}

}  // namespace
}  // namespace quire
