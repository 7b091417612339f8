#include "cache/block_manager.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

namespace quire {
namespace {

using Admission = BlockManager::Admission;

constexpr int kPageTokens = 4;

CacheLayout layout(std::vector<int> windows = {0}, int chunk_tokens = 64) {
  return {std::move(windows), kPageTokens, chunk_tokens};
}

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
  BlockManager blocks(8, layout(), true);
  EXPECT_EQ(serve(blocks, run_of(0, 10)), 0);
  EXPECT_EQ(serve(blocks, run_of(0, 11)), 8);
  EXPECT_EQ(serve(blocks, run_of(0, 8)), 4);
}

TEST(BlockManager, SharesNothingAfterAnotherStartOrUnderAnotherSalt) {
  BlockManager blocks(16, layout(), true);
  std::vector<Token> tokens = run_of(0, 10);
  serve(blocks, tokens);
  EXPECT_EQ(serve(blocks, tokens, Digest{1}), 0);
  tokens[0] = 99;
  EXPECT_EQ(serve(blocks, tokens), 0);
}

TEST(BlockManager, SharesNothingWithoutPrefixCaching) {
  BlockManager blocks(8, layout(), false);
  serve(blocks, run_of(0, 10));
  EXPECT_EQ(serve(blocks, run_of(0, 10)), 0);
}

TEST(BlockManager, EvictsTheLeastRecentlyUsedAndTailsBeforeHeads) {
  BlockManager blocks(5, layout(), true);
  serve(blocks, run_of(0, 9));
  serve(blocks, run_of(100, 9));
  serve(blocks, run_of(0, 9));
  serve(blocks, run_of(200, 5));  // One blank page is left, so this evicts one.
  EXPECT_EQ(serve(blocks, run_of(0, 9)), 8);
  EXPECT_EQ(serve(blocks, run_of(100, 9)), 4);
}

TEST(BlockManager, APromisedPageIsWaitedForOnlyWhileItsHolderLives) {
  BlockManager blocks(8, layout(), true);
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
  BlockManager blocks(3, layout(), true);
  serve(blocks, run_of(0, 9));
  BlockTable table;
  EXPECT_EQ(blocks.admit(table, run_of(0, 13), 12).outcome, Admission::kShortOfPages);
  EXPECT_EQ(blocks.pool().free_pages(), 3);
  blocks.admit(table, run_of(0, 4), 3);
  EXPECT_FALSE(blocks.grow(table, 13));
  EXPECT_EQ(blocks.pool().free_pages(), 2);
}

TEST(BlockManager, PagesThatLeaveTheWindowAreFreedAndStayCached) {
  BlockManager blocks(6, layout({6}), true);
  const std::vector<Token> tokens = run_of(0, 18);
  BlockTable table;
  blocks.admit(table, tokens, 17);
  blocks.publish(table, tokens);
  blocks.slide(table, 18);  // Position 16 sees back to 11, which is in the third page.
  EXPECT_TRUE(
      std::ranges::equal(table.pages(0), std::vector{blocks.zero_page(), blocks.zero_page(), 2, 3, 4}));
  EXPECT_EQ(blocks.pool().free_pages(), 3);
  EXPECT_EQ(serve(blocks, run_of(0, 9)), 8);
}

TEST(BlockManager, AHitNeedsOnlyThePagesInsideTheWindow) {
  BlockManager blocks(5, layout({6}), true);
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

// Computes an admitted table's tokens in chunks. Returns the most pages that it held.
int compute(BlockManager& blocks, BlockTable& table, std::span<const Token> tokens, int chunk_tokens) {
  int most_pages = 0;
  for (std::size_t computed = 0; computed < tokens.size();) {
    EXPECT_TRUE(blocks.grow(table, tokens.size()));
    most_pages = std::max(most_pages, table.held_pages());
    computed = std::min(computed + chunk_tokens, tokens.size());
    blocks.publish(table, tokens.first(computed));
    blocks.slide(table, computed);
  }
  return most_pages;
}

TEST(CacheGroups, WindowedGroupsTakeALongPromptChunkByChunkBesideAFullOne) {
  BlockManager blocks(35, layout({6, 0, 6}, 8), true);
  const std::vector<Token> tokens = run_of(0, 100);
  BlockTable table;
  ASSERT_EQ(blocks.admit(table, tokens, 99).outcome, Admission::kAdmitted);
  EXPECT_EQ(table.held_pages(), 25 + 2 * (2 + 3));
  EXPECT_EQ(compute(blocks, table, tokens, 7), 35);
  EXPECT_EQ(table.held_pages(), 25 + 2 * 2);
  EXPECT_EQ(std::ranges::count(table.pages(0), blocks.zero_page()), 23);
  EXPECT_EQ(std::ranges::count(table.pages(1), blocks.zero_page()), 0);
  EXPECT_EQ(blocks.pool().map(1).bins.at(0), (PageMap::Bin{0, 6, 29, 0}));
}

TEST(CacheGroups, AHitIsTheLongestThatEveryGroupCanSupply) {
  BlockManager blocks(16, layout({0, 5}), true);
  const std::vector<Token> tokens = run_of(0, 24);
  BlockTable table;
  blocks.admit(table, tokens, 23);
  compute(blocks, table, tokens, 24);
  serve(blocks, run_of(100, 12));  // Evicts the windowed group's first two pages.
  const auto hit = [&](int length) {
    BlockTable other;
    return blocks.admit(other, run_of(0, length), length - 1).cached_tokens;
  };
  EXPECT_EQ(hit(25), 24);
  EXPECT_EQ(hit(21), 20);
  EXPECT_EQ(hit(9), 0);  // Though the full group has those pages.
}

TEST(CacheGroups, APrefixIsWaitedForBeyondThePagesThatItsComputerHasYet) {
  BlockManager blocks(32, layout({6}, 4), true);
  const std::vector<Token> tokens = run_of(0, 81);
  BlockTable first;
  BlockTable second;
  blocks.admit(first, tokens, 80);
  for (int computed = 4; computed <= 80; computed += 4) {
    EXPECT_EQ(blocks.admit(second, tokens, 80).outcome, Admission::kPrefixOnItsWay);
    blocks.publish(first, std::span(tokens).first(computed));
    blocks.slide(first, computed);
    blocks.grow(first, 81);
  }
  EXPECT_EQ(blocks.admit(second, tokens, 80).cached_tokens, 80);
}

TEST(CacheGroups, APageThatIsComputedAgainIsEvictedAsTheNewer) {
  BlockManager blocks(4, layout(), true);
  serve(blocks, run_of(0, 4));
  serve(blocks, run_of(100, 4));
  serve(blocks, run_of(0, 4));  // No hit, since its last token is in that page.
  serve(blocks, run_of(200, 9));
  EXPECT_EQ(serve(blocks, run_of(0, 5)), 4);
}

TEST(CacheLayout, WindowsLetAContextBeLongerThanTheCache) {
  EXPECT_EQ(layout().longest_sequence(10, 1000), 40);
  EXPECT_EQ(layout().longest_sequence(10, 33), 33);
  EXPECT_EQ(layout({6}, 8).longest_sequence(5, 1000), 1000);
  EXPECT_EQ(layout({6}, 8).longest_sequence(4, 1000), 16);
  EXPECT_EQ(layout({6, 0, 6}, 8).longest_sequence(35, 1000), 100);
  EXPECT_EQ(layout({6, 0, 6}, 8).longest_sequence(2, 1000), 0);
}

}  // namespace
}  // namespace quire
