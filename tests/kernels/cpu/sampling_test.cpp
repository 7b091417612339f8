#include "kernels/cpu/sampling.h"

#include <limits>

#include "kernels/reference/reference.h"
#include "tests/kernels/cpu/fixture.h"
#include "tests/support/same_logprobs.h"

namespace quire::cpu {
namespace {

using reference::Floats;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

SampleResult sample_padded(const Floats& logits, const SampleRow& row,
                           std::span<const LogitAdjustment> adjustments = {},
                           std::span<const MaskWord> masks = {}) {
  SampleScratch scratch(logits.size());
  return sample(std::span(OwnedRows(logits, logits.size()).rows()[0], logits.size()), row, adjustments, masks,
                scratch);
}

using Sampling = OnEachInstructionSet;
INSTANTIATE_ON_EACH_INSTRUCTION_SET(Sampling);

TEST_P(Sampling, MatchesItsTwin) {
  const auto pick = [&](std::initializer_list<float> values) {
    return values.begin()[random_int(random, 0, values.size() - 1)];
  };
  for (int trial = 0; trial < 1200; ++trial) {
    const int vocab = random_int(random, 21, 700);
    // Rounding to bfloat16 makes ties.
    const Floats logits =
        random_floats(vocab, random, 2, trial % 2 ? ElementType::kBFloat16 : ElementType::kFloat32);
    const LogitAdjustment adjustments[] = {
        {0, 100}, {3, -kInfinity}, {vocab - 1, pick({0, 4, 9}), pick({0.5f, 1, 2}), pick({-2, 0, 2})}};
    // The second is used. It is dense or sparse, and always allows token 0.
    std::vector<MaskWord> masks(2 * mask_words(vocab), ~0U);
    for (MaskWord& word : masks) {
      for (int round = random_int(random, 1, 8); round > 0; --round) word &= random();
    }
    masks[mask_words(vocab)] |= 1;
    const SampleRow row{.given_token = trial % 10 ? SampleRow::kDraw : 7,
                        .top_logprobs = random_int(random, 0, trial % 7 ? 20 : vocab),
                        .first_adjustment = 1,
                        .adjustments = random_int(random, 0, 2),
                        .drawable_tokens = trial % 3 ? SampleRow::kAllTokens : random_int(random, 1, vocab),
                        .mask = random_int(random, 0, 1) ? 1 : SampleRow::kNoMask,
                        .temperature = pick({0, 0.3f, 1, 2}),
                        .min_p = pick({0, 0, 0.05f, 1}),
                        .top_k = static_cast<int>(pick({0, 0, 1, 5, 100, 9999})),
                        .top_p = pick({1, 1, 0.9f, 0.3f, 1e-6f}),
                        .noise_key = random(),
                        .is_processed = trial >= 600};
    const SampleResult got = sample_padded(logits, row, adjustments, masks);
    const SampleResult wanted = reference::sample(logits, row, adjustments, masks);
    SCOPED_TRACE(trial);
    ASSERT_EQ(got.token, wanted.token);
    expect_same_logprobs(got, wanted, 1e-5f);

    SampleRow given = row;
    given.given_token = got.token;
    ASSERT_EQ(sample_padded(logits, given, adjustments, masks).logprob, got.logprob);
  }
}

TEST_P(Sampling, DrawsTheNucleusWithTheRightOdds) {
  constexpr int kDraws = 20'000;
  const Floats logits = {std::log(0.1f), std::log(0.4f), std::log(0.2f), std::log(0.3f)};
  Floats shares(4);
  for (std::uint64_t key = 0; key < kDraws; ++key) {
    shares[sample_padded(logits, {.temperature = 1, .top_p = 0.8f, .noise_key = key}).token] += 1.0f / kDraws;
  }
  EXPECT_EQ(shares[0], 0);
  expect_near(shares, Floats{0, 4 / 9.0f, 2 / 9.0f, 3 / 9.0f}, 0.012f);
}

TEST_P(Sampling, ProcessedLogprobsAreTheOddsOfTheDraw) {
  const Floats logits = {std::log(0.1f), std::log(0.4f), std::log(0.2f), std::log(0.3f)};
  // At this temperature the weights are 1, 16, 4 and 9.
  const SampleRow row{
      .given_token = 0, .top_logprobs = 4, .temperature = 0.5f, .top_p = 0.8f, .is_processed = true};
  expect_same_logprobs(sample_padded(logits, row),
                       {.logprob = -kInfinity,
                        .rank = 4,
                        .top_tokens = {1, 3, 2, 0},
                        .top_logprobs = {std::log(16 / 25.0f), std::log(9 / 25.0f), -kInfinity, -kInfinity}},
                       1e-5f);
}

TEST_P(Sampling, ATinyTemperatureIsGreedy) {
  EXPECT_EQ(sample_padded({1, 3, 2}, {.temperature = 1e-44f, .top_p = 0.5f}).token, 1);
}

TEST_P(Sampling, BrokenLogitsGiveATokenOfTheVocabularyOrSaySo) {
  for (const float broken : {std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity}) {
    for (const std::size_t count : {1, 36}) {
      Floats logits = random_floats(37, random);
      std::fill_n(logits.rbegin(), count, broken);
      for (const float temperature : {0, 1}) {
        SampleRow row{.top_logprobs = 5, .temperature = temperature, .top_k = 9, .top_p = 0.5f};
        EXPECT_LT(static_cast<unsigned>(sample_padded(logits, row).token), 37U);
        row.is_processed = true;
        EXPECT_LT(static_cast<unsigned>(sample_padded(logits, row).token), 37U);
      }
    }
    EXPECT_EQ(sample_padded(Floats(37, broken), {}).token, SampleResult::kBroken);
  }
}

}  // namespace
}  // namespace quire::cpu
