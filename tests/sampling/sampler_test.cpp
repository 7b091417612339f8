#include "sampling/sampler.h"

#include <gtest/gtest.h>

#include <limits>
#include <numeric>
#include <random>
#include <set>

#include "sampling/ngram_lookup.h"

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
  const SamplingParams params{.logit_bias = {{2, 4}, {3, -1}},
                              .repetition_penalty = 2,
                              .frequency_penalty = 1,
                              .presence_penalty = 0.5f,
                              .seed = 0};
  Sampler sampler(params, std::vector<Token>{0, 0, 1}, 0);
  for (const Token token : {2, 1, 2}) sampler.observe(token);
  EXPECT_EQ(adjusted(sampler), (std::vector<float>{4, 4 - 1.5f, 6 - 2.5f, 7, 8}));
}

TEST(Sampler, ABanBeatsABias) {
  const SamplingParams params{.logit_bias = {{1, 100}, {2, 1}}, .seed = 0};
  constexpr float kBanned = -std::numeric_limits<float>::infinity();
  EXPECT_EQ(adjusted(Sampler(params, {}, 0), {1, 4}), (std::vector<float>{8, kBanned, 9, 8, kBanned}));
}

TEST(Sampler, EachSeedChoiceAndPositionHasItsOwnNoise) {
  std::set<std::uint64_t> keys;
  std::vector<LogitAdjustment> adjustments;
  for (int i = 0; i < 1000; ++i) {
    const SamplingParams params{.seed = i / 100};
    keys.insert(Sampler(params, {}, i / 10 % 10).prepare(i % 10, {}, adjustments).noise_key);
  }
  EXPECT_EQ(keys.size(), 1000U);
}

TEST(Sampler, DraftsCountAsIfTheyHadBeenObserved) {
  std::mt19937 random(1);
  const auto tokens = [&](std::size_t most) {
    std::vector<Token> some(random() % (most + 1));
    for (Token& token : some) token = random() % 5;
    return some;
  };
  for (int trial = 0; trial < 200; ++trial) {
    const SamplingParams params{.logit_bias = {{trial % 5, 3}},
                                .repetition_penalty = trial & 1 ? 1.3f : 1,
                                .frequency_penalty = trial & 2 ? 0.7f : 0,
                                .presence_penalty = trial & 4 ? -0.2f : 0,
                                .seed = 0};
    Sampler sampler(params, tokens(2), 0);
    for (const Token token : tokens(2)) sampler.observe(token);
    const std::vector<Token> banned = tokens(1);
    const std::vector<Token> drafts = tokens(4);
    const std::vector<float> assumed = adjusted(sampler, banned, drafts);
    for (const Token token : drafts) sampler.observe(token);
    EXPECT_EQ(assumed, adjusted(sampler, banned));
  }
}

std::vector<Token> guesses(const std::vector<Token>& text, int count) {
  const NgramLookup lookup(text);
  std::vector<Token> guessed;
  for (int i = 0; i < count && lookup.chance() > 0; ++i) guessed.push_back(lookup.guess(text, i));
  return guessed;
}

TEST(NgramLookup, CopiesWhatFollowedTheLongerMatch) {
  EXPECT_EQ(guesses({1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 1, 2, 3, 4}, 2), (std::vector{5, 6}));
  EXPECT_EQ(guesses({1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 8, 3, 4}, 2), (std::vector{7, 8}));
  EXPECT_EQ(guesses({1, 2, 3, 1, 2}, 5), (std::vector{3, 1, 2, 3, 1}));
  EXPECT_TRUE(guesses({1, 2, 3, 2}, 1).empty());
  EXPECT_TRUE(guesses({0}, 1).empty());
}

TEST(NgramLookup, FollowsACopyFromFarBack) {
  std::vector<Token> text(100'000);
  std::iota(text.begin(), text.end(), 0);
  NgramLookup lookup(text);
  for (Token token = 500; token < 700; ++token) {
    if (token > 520) {
      EXPECT_EQ(lookup.guess(text, 0), token);
    }
    text.push_back(token);
    lookup.extend(text);
  }
  EXPECT_GT(lookup.chance(), 0.95f);
}

TEST(NgramLookup, LearnsThatMatchesInNoiseMeanNothing) {
  std::mt19937 random(1);
  std::vector<Token> text{0};
  NgramLookup lookup(text);
  int guessed = 0;
  int trusted = 0;
  while (text.size() < 3000) {
    text.push_back(random() % 30);
    lookup.extend(text);
    guessed += lookup.chance() > 0;
    trusted += lookup.chance() > 0.2f;
  }
  EXPECT_GT(guessed, 1500);
  EXPECT_LT(trusted, 30);
}

}  // namespace
}  // namespace quire
