#include "checkpoint/quantize.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>

#include "tests/support/quantize_whole.h"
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
    std::vector<float> levels;
    for (int at = 0; at < std::ssize(exact); ++at) {
      if (at % kRoundedColumns == 0) rounded.quantized->read(at / kRoundedColumns, blocks);
      const int column = at % kRoundedColumns;
      if (column % kBlockWeights == 0) levels = levels_of(scheme, blocks[column / kBlockWeights]);
      const auto above = std::lower_bound(levels.begin() + 1, levels.end() - 1, exact[at]);
      const float least = std::min(std::abs(above[0] - exact[at]), std::abs(above[-1] - exact[at]));
      const float slack = (above[0] - above[-1]) * (scheme == kInt4Scheme ? 0.08f : 1e-4f);
      ASSERT_LE(std::abs(got[at] - exact[at]), least + slack) << text_of(scheme) << " at " << at;
    }
  }
}

constexpr int kNormalRows = 256;

// Of normal weights whose even columns are `even_size` times the others. The RMS error of either kind.
std::array<double, 2> errors_by_column(const Scheme& scheme, float even_size) {
  std::mt19937 random(2);
  std::vector<float> exact = random_floats(kNormalRows * 128, random);
  for (std::size_t i = 0; i < exact.size(); i += 2) exact[i] *= even_size;
  const std::vector<float> got = floats_of(quantize(view_of(exact, kNormalRows), scheme));
  std::array<double, 2> squares{};
  for (std::size_t i = 0; i < exact.size(); ++i) squares[i % 2] += std::pow(got[i] - exact[i], 2);
  return {std::sqrt(2 * squares[0] / std::ssize(exact)), std::sqrt(2 * squares[1] / std::ssize(exact))};
}

TEST(Quantize, LosesLittleMoreOfNormalWeightsThanItsBitsMust) {
  EXPECT_LT(errors_by_column(kInt8Scheme, 1)[0], 0.0055);
  EXPECT_LT(errors_by_column(kFp8Scheme, 1)[0], 0.027);
  EXPECT_LT(errors_by_column(kInt4Scheme, 1)[0], 0.076);
}

TEST(Quantize, Int4FavoursColumnsOfSmallWeightsButIsNotMisledByDeadOnes) {
  const auto [small, large] = errors_by_column(kInt4Scheme, 0.4f);
  EXPECT_LT(small, 0.6 * large);
  EXPECT_LT(errors_by_column(kInt4Scheme, 0)[1], 0.076);
  EXPECT_LT(errors_by_column(kInt4Scheme, 1e-3f)[1], 0.1);
}

TEST(Quantize, SomeColumnsGetTheValuesThatTheyHaveInTheWhole) {
  const Tensor plain = heavy_tailed_matrix(ElementType::kBFloat16);
  for (const Scheme& scheme : kRoundingSchemes) {
    EXPECT_EQ(floats_of(quantize(plain, scheme, 128, 128)),
              floats_of(columns_of(quantize(plain, scheme), 128, 128)));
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
      std::vector<float> exact(2 * kBlockWeights);
      exact[5] = odd;
      const std::vector<float> got = floats_of(quantize(view_of(exact), scheme));
      for (int i = 0; i < std::ssize(got); ++i) {
        const bool is_spoilt = i < scheme.group_size && !std::isfinite(odd);
        ASSERT_TRUE(is_spoilt ? std::isnan(got[i]) : got[i] == 0) << text_of(scheme) << odd << " at " << i;
      }
    }
  }
}

TEST(Quantize, KnowsAFloat16ThatIsNotFiniteOnEveryInstructionSet) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const float odd : {INFINITY, -INFINITY, NAN}) {
      const Tensor plain = make_matrix(ElementType::kFloat16, 1, 1, [&](int, std::byte* row) {
        store_element(ElementType::kFloat16, row, 0, odd);
      });
      for (const Scheme& scheme : kRoundingSchemes) {
        EXPECT_TRUE(std::isnan(floats_of(quantize(plain, scheme))[0]))
            << text_of(scheme) << odd << hwy::TargetName(target);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace quire
