// Where snapshots of recurrent state are taken, and which are kept.
#include <gtest/gtest.h>

#include "tests/scheduler/simulation.h"

namespace quire {
namespace {

std::vector<Token> text(Token token, int count) { return std::vector<Token>(count, token); }

std::vector<Token> operator+(std::vector<Token> start, const std::vector<Token>& end) {
  start.insert(start.end(), end.begin(), end.end());
  return start;
}

std::vector<Token> message(Token token, int count) { return text(token, count - 1) + text(kMessageEnd, 1); }

// With what the simulation generates.
std::vector<Token> continued(std::vector<Token> tokens, int count) {
  for (; count > 0; --count) tokens.push_back(tokens.size() % 2);
  return tokens;
}

Simulation hybrid(int slots, SchedulerLimits limits = {64, 8}, int pages = 2000) {
  return {pages, limits, true, {0}, slots};
}

// Returns the tokens that were cached.
int serve(Simulation& simulation, std::vector<Token> prompt, int output_tokens = 1, const Digest& salt = {}) {
  const std::int64_t before = simulation.scheduler.totals().cached_tokens;
  simulation.add(std::move(prompt), output_tokens).table = BlockTable(salt);
  simulation.run_until_idle();
  return simulation.scheduler.totals().cached_tokens - before;
}

TEST(Snapshots, ServeARepeatedPromptButNotUnderAnotherSalt) {
  Simulation simulation = hybrid(9);
  EXPECT_EQ(serve(simulation, text(2, 40), 30), 0);
  EXPECT_EQ(serve(simulation, text(2, 40)), 36);
  EXPECT_EQ(serve(simulation, text(2, 40), 1, Digest{1}), 0);
}

TEST(Snapshots, ServeATurnThatDropsTheReasoningAndAnotherChatWithTheSystemPrompt) {
  Simulation simulation = hybrid(9);
  const std::vector<Token> system = message(2, 18);
  const std::vector<Token> chat = system + message(3, 11) + message(4, 9) + message(5, 13);
  serve(simulation, chat + text(6, 7), 20);
  EXPECT_EQ(serve(simulation, chat + message(7, 30) + message(8, 5)), 48);
  EXPECT_EQ(serve(simulation, system + message(7, 30)), 16);
}

TEST(Snapshots, ServeATurnThatGoesOnFromTheReply) {
  for (const bool runs_ahead : {false, true}) {
    Simulation simulation = hybrid(9);
    simulation.runs_ahead = runs_ahead;
    simulation.add(text(2, 10), 100).final_length = 59;
    simulation.run_until_idle();
    EXPECT_EQ(serve(simulation, continued(text(2, 10), 49) + text(3, 9)), 56);
  }
}

TEST(Snapshots, ServeASharedStartFromItsThirdUseOn) {
  Simulation simulation = hybrid(9);
  serve(simulation, text(2, 22) + text(3, 20));
  EXPECT_EQ(serve(simulation, text(2, 22) + text(4, 20)), 0);
  EXPECT_EQ(serve(simulation, text(2, 22) + text(5, 20)), 20);
}

TEST(Snapshots, LetAPrefixThatArrivesManyTimesAtOnceBeComputedOnce) {
  EXPECT_TRUE(rc::check([] {
    Simulation simulation = hybrid(any(7, 20), {any(8, 200), 5});
    simulation.runs_ahead = any(0, 1) == 1;
    const int shared = any(1, 20) * kPageTokens;
    // Its pages may be cached already, without a snapshot.
    if (any(0, 1) == 1) serve(simulation, text(7, shared) + text(8, 6));
    const int rows_before = simulation.counts.rows;
    int own = 0;
    for (Token last = 0; last < 5; ++last)
      own += simulation.add(text(7, shared) + text(last, any(1, 30)), 1).pending() - shared;
    simulation.run_until_idle();
    RC_ASSERT(simulation.counts.rows - rows_before <= shared + own);
  }));
}

// One step takes only two snapshots of a sequence.
TEST(Snapshots, AreNotWaitedForIfTheyWillNotCome) {
  Simulation simulation = hybrid(9, {200, 8});
  simulation.add(text(7, 60), 5);
  const Job& first = simulation.add(text(7, 20) + text(1, 5), 5);
  const Job& second = simulation.add(text(7, 40) + text(2, 5), 5);
  const Job& longer = simulation.add(text(7, 48) + text(3, 5), 5);
  const Job& shorter = simulation.add(text(7, 8) + text(4, 5), 5);
  EXPECT_TRUE(simulation.step().contains(&shorter));
  simulation.step();
  EXPECT_EQ(first.cached_tokens, 20);
  EXPECT_EQ(second.cached_tokens, 40);
  EXPECT_EQ(longer.cached_tokens, 40);
}

TEST(Snapshots, OfALongReplyAreFewAndCostOneSaveAPage) {
  Simulation simulation = hybrid(24);
  serve(simulation, text(2, 10));
  serve(simulation, text(3, 1), 1000);
  EXPECT_EQ(simulation.target_states.saves, 2 + 1000 + 999 / kPageTokens);
  EXPECT_EQ(simulation.target_states.replayed_tokens, 0);
  EXPECT_EQ(serve(simulation, text(2, 10)), 8);
}

TEST(Snapshots, KeepMostOfAPreemptedSequenceWhoseLastPagesAreEvicted) {
  Simulation simulation = hybrid(32, {64, 2}, 200);
  simulation.add({2}, 450);
  simulation.add({3}, 450);
  simulation.run_until_idle();
  EXPECT_EQ(simulation.scheduler.totals().preemptions, 1);
  // Of its 400 tokens, the other evicts 52.
  EXPECT_LE(simulation.counts.rows, 2 * 450 + 52 + 348 / 5);
}

TEST(Snapshots, ThatAreUsedOutlastABurstOfOthers) {
  Simulation simulation = hybrid(8, {64, 4});
  const std::vector<Token> system = message(2, 16);
  for (Token user = 10; user < 20; ++user) serve(simulation, system + text(user, 3));
  for (Token other = 20; other < 30; ++other) simulation.add(text(other, 6), 2);
  simulation.run_until_idle();
  for (Token other = 30; other < 34; ++other) simulation.add(text(other, 1), 200);
  simulation.run_until_idle();
  EXPECT_EQ(serve(simulation, system + text(3, 3)), 16);

  // But not for ever.
  for (Token other = 40; other < 90; ++other) serve(simulation, text(other, 6));
  EXPECT_EQ(serve(simulation, system + text(3, 3)), 0);
}

TEST(Snapshots, GiveWayToSequences) {
  Simulation simulation = hybrid(5, {64, 4});
  for (Token i = 10; i < 20; ++i) serve(simulation, text(i, 9));
  for (Token i = 20; i < 24; ++i) simulation.add(text(i, 9), 9);
  EXPECT_EQ(simulation.step().size(), 4U);
  simulation.run_until_idle();
}

}  // namespace
}  // namespace quire
