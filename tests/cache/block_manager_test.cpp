#include "cache/block_manager.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

namespace quire {
namespace {

using Admission = BlockManager::Admission;

constexpr int kPageTokens = 4;

std::vector<Token> run_of(Token first, int count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Admits, computes and ends a sequence. Returns how many of its tokens were cached.
int serve(BlockManager& blocks, const std::vector<Token>& tokens, const Digest& salt = {}) {
  BlockTable table(salt);
  const Admission admission = blocks.admit(table, tokens, tokens.size() - 1);
  EXPECT_EQ(admission.outcome, Admission::kAdmitted);
  blocks.publish(table, tokens);
  table.release();
  return admission.cached_tokens;
}

TEST(BlockManager, ReusesFullPagesButNeverTheLastToken) {
  BlockManager blocks(8, kPageTokens, true);
  EXPECT_EQ(serve(blocks, run_of(0, 10)), 0);
  EXPECT_EQ(serve(blocks, run_of(0, 11)), 8);
  EXPECT_EQ(serve(blocks, run_of(0, 8)), 4);
}

TEST(BlockManager, SharesNothingAfterAnotherStartOrUnderAnotherSalt) {
  BlockManager blocks(16, kPageTokens, true);
  std::vector<Token> tokens = run_of(0, 10);
  serve(blocks, tokens);
  EXPECT_EQ(serve(blocks, tokens, Digest{1}), 0);
  tokens[0] = 99;
  EXPECT_EQ(serve(blocks, tokens), 0);
}

TEST(BlockManager, SharesNothingWithoutPrefixCaching) {
  BlockManager blocks(8, kPageTokens, false);
  serve(blocks, run_of(0, 10));
  EXPECT_EQ(serve(blocks, run_of(0, 10)), 0);
}

TEST(BlockManager, EvictsTheLeastRecentlyUsedAndTailsBeforeHeads) {
  BlockManager blocks(5, kPageTokens, true);
  serve(blocks, run_of(0, 9));
  serve(blocks, run_of(100, 9));
  serve(blocks, run_of(0, 9));
  serve(blocks, run_of(200, 5));  // One blank page is left, so this evicts one.
  EXPECT_EQ(serve(blocks, run_of(0, 9)), 8);
  EXPECT_EQ(serve(blocks, run_of(100, 9)), 4);
}

TEST(BlockManager, APromisedPageIsWaitedForOnlyWhileItsHolderLives) {
  BlockManager blocks(8, kPageTokens, true);
  const std::vector<Token> tokens = run_of(0, 9);
  BlockTable first;
  BlockTable second;
  blocks.admit(first, tokens, 8);
  blocks.publish(first, std::span(tokens).first(5));
  EXPECT_EQ(blocks.admit(second, tokens, 8).outcome, Admission::kPrefixOnItsWay);
  first.release();
  EXPECT_EQ(blocks.admit(second, tokens, 8).cached_tokens, 4);
}

TEST(BlockManager, ARefusalTakesNoPage) {
  BlockManager blocks(3, kPageTokens, true);
  serve(blocks, run_of(0, 9));
  BlockTable table;
  EXPECT_EQ(blocks.admit(table, run_of(0, 13), 12).outcome, Admission::kShortOfPages);
  EXPECT_FALSE(blocks.grow(table, 13));
  EXPECT_EQ(blocks.pool().free_pages(), 3);
}

TEST(BlockManager, PagesThatLeaveTheWindowAreFreedAndStayCached) {
  BlockManager blocks(6, kPageTokens, true, /*window=*/6);
  const std::vector<Token> tokens = run_of(0, 18);
  BlockTable table;
  blocks.admit(table, tokens, 17);
  blocks.publish(table, tokens);
  blocks.slide(table, 18);  // Position 16 sees back to 11, which is in the third page.
  EXPECT_TRUE(
      std::ranges::equal(table.pages(), std::vector{blocks.zero_page(), blocks.zero_page(), 2, 3, 4}));
  EXPECT_EQ(blocks.pool().free_pages(), 3);
  EXPECT_EQ(serve(blocks, run_of(0, 9)), 8);
}

TEST(BlockManager, AHitNeedsOnlyThePagesInsideTheWindow) {
  BlockManager blocks(5, kPageTokens, true, /*window=*/6);
  const std::vector<Token> tokens = run_of(0, 17);
  BlockTable table;
  blocks.admit(table, tokens, 16);
  blocks.publish(table, tokens);
  blocks.slide(table, 17);
  serve(blocks, run_of(100, 8));  // Evicts the first two pages.
  table.release();
  EXPECT_EQ(blocks.admit(table, tokens, 16).cached_tokens, 16);
  EXPECT_EQ(blocks.pool().free_pages(), 2);
  table.release();
  EXPECT_EQ(serve(blocks, run_of(0, 13)), 0);  // Position 12 sees into the second page.
}

}  // namespace
}  // namespace quire
