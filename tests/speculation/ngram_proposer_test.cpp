#include "speculation/ngram_proposer.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace quire {
namespace {

std::vector<Token> drafts(const std::vector<Token>& text, int count) {
  const NgramProposer proposer(text);
  std::vector<Token> drafted;
  for (int i = 0; i < count && proposer.chance() > 0; ++i) drafted.push_back(proposer.draft_token(text, i));
  return drafted;
}

TEST(NgramProposer, CopiesWhatFollowedTheLongerMatch) {
  EXPECT_EQ(drafts({1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 1, 2, 3, 4}, 2), (std::vector{5, 6}));
  EXPECT_EQ(drafts({1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 8, 3, 4}, 2), (std::vector{7, 8}));
  EXPECT_EQ(drafts({1, 2, 3, 1, 2}, 5), (std::vector{3, 1, 2, 3, 1}));
  EXPECT_TRUE(drafts({1, 2, 3, 2}, 1).empty());
  EXPECT_TRUE(drafts({0}, 1).empty());
}

TEST(NgramProposer, FollowsACopyFromFarBack) {
  std::vector<Token> text(100'000);
  std::iota(text.begin(), text.end(), 0);
  NgramProposer proposer(text);
  for (Token token = 500; token < 700; ++token) {
    if (token > 520) {
      EXPECT_EQ(proposer.draft_token(text, 0), token);
    }
    text.push_back(token);
    proposer.extend(text);
  }
  EXPECT_GT(proposer.chance(), 0.95f);
}

TEST(NgramProposer, LearnsThatMatchesInNoiseMeanNothing) {
  std::mt19937 random(1);
  std::vector<Token> text{0};
  NgramProposer proposer(text);
  int drafted = 0;
  int trusted = 0;
  while (text.size() < 3000) {
    text.push_back(random() % 30);
    proposer.extend(text);
    drafted += proposer.chance() > 0;
    trusted += proposer.chance() > 0.2f;
  }
  EXPECT_GT(drafted, 1500);
  EXPECT_LT(trusted, 30);
}

}  // namespace
}  // namespace quire
