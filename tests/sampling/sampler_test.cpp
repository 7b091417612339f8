#include "sampling/sampler.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <set>

namespace quire {
namespace {

// What becomes of a logit of 8 for each of the tokens 0 to 4.
std::vector<float> adjusted(const Sampler& sampler, const std::vector<Token>& banned = {},
                            const std::vector<Token>& drafts = {}) {
  std::vector<LogitAdjustment> adjustments(3);  // An earlier row's.
  const SampleRow row = sampler.prepare(0, banned, adjustments, drafts);
  std::vector<float> logits(5, 8);
  std::set<Token> listed;
  for (const LogitAdjustment& adjustment :
       std::span(adjustments).subspan(row.first_adjustment, row.adjustments)) {
    EXPECT_TRUE(listed.insert(adjustment.token).second);
    logits[adjustment.token] = adjustment.apply(8);
  }
  return logits;
}

TEST(Sampler, RepetitionCountsThePromptAndTheOtherPenaltiesDoNot) {
  const SamplerParams params{.logit_bias = {{2, 4}, {3, -1}},
                             .repetition_penalty = 2,
                             .frequency_penalty = 1,
                             .presence_penalty = 0.5f};
  Sampler sampler(params, std::vector<Token>{0, 0, 1}, 0, 0);
  for (const Token token : {2, 1, 2}) sampler.observe(token);
  EXPECT_EQ(adjusted(sampler), (std::vector<float>{4, 4 - 1.5f, 6 - 2.5f, 7, 8}));
}

TEST(Sampler, ABanBeatsABias) {
  const SamplerParams params{.logit_bias = {{1, 100}, {2, 1}}};
  constexpr float kBanned = -std::numeric_limits<float>::infinity();
  EXPECT_EQ(adjusted(Sampler(params, {}, 0, 0), {1, 4}), (std::vector<float>{8, kBanned, 9, 8, kBanned}));
}

TEST(Sampler, EachSeedChoiceAndPositionHasItsOwnNoise) {
  std::set<std::uint64_t> keys;
  std::vector<LogitAdjustment> adjustments;
  for (int i = 0; i < 1000; ++i) {
    const SamplerParams params;
    keys.insert(Sampler(params, {}, i / 100, i / 10 % 10).prepare(i % 10, {}, adjustments).noise_key);
  }
  EXPECT_EQ(keys.size(), 1000U);
}

TEST(Sampler, AnySampleIsTheFirstOfAnotherSeed) {
  const SamplerParams params;
  std::vector<LogitAdjustment> adjustments;
  std::mt19937_64 random(1);
  for (int sample = 0; sample < 100; ++sample) {
    const std::uint64_t seed = random();
    EXPECT_EQ(Sampler(params, {}, seed_from_sample(seed, sample), 3).prepare(7, {}, adjustments).noise_key,
              Sampler(params, {}, seed, sample + 3).prepare(7, {}, adjustments).noise_key);
    EXPECT_EQ(seed_from_sample(seed, 0), seed);
  }
}

TEST(Sampler, DraftsCountAsIfTheyHadBeenObserved) {
  std::mt19937 random(1);
  const auto tokens = [&](std::size_t most) {
    std::vector<Token> some(random() % (most + 1));
    for (Token& token : some) token = random() % 5;
    return some;
  };
  for (int trial = 0; trial < 200; ++trial) {
    const SamplerParams params{.logit_bias = {{trial % 5, 3}},
                               .repetition_penalty = trial & 1 ? 1.3f : 1,
                               .frequency_penalty = trial & 2 ? 0.7f : 0,
                               .presence_penalty = trial & 4 ? -0.2f : 0};
    Sampler sampler(params, tokens(2), 0, 0);
    for (const Token token : tokens(2)) sampler.observe(token);
    const std::vector<Token> banned = tokens(1);
    const std::vector<Token> drafts = tokens(4);
    const std::vector<float> assumed = adjusted(sampler, banned, drafts);
    for (const Token token : drafts) sampler.observe(token);
    EXPECT_EQ(assumed, adjusted(sampler, banned));
  }
}

}  // namespace
}  // namespace quire
