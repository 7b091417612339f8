#include "scheduler/scheduler.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <list>
#include <map>
#include <numeric>

#include "tests/scheduler/simulation.h"

namespace quire {
namespace {

constexpr std::array<std::string_view, 3> kTenants = {"a", "b", "c"};

// Its address stands for a request.
struct Asker {
  std::string_view tenant;
};

std::array<Asker, 6> any_askers() {
  std::array<Asker, 6> askers;
  const int tenants = any(1, kTenants.size());
  for (Asker& asker : askers) asker.tenant = kTenants[any(0, tenants - 1)];
  return askers;
}

std::vector<int> any_windows() {
  std::vector<int> windows(any(1, 3));
  for (int& window : windows) window = std::min(1, any(0, 2)) * any(1, 12);
  return windows;
}

void check_under_any_load(bool has_state) {
  Scheduler::Totals seen;
  Simulation::Counts counts;
  int longer_than_the_cache = 0;
  EXPECT_TRUE(rc::check([&] {
    const std::vector<int> windows = any_windows();
    const int pages = any(windows.size(), 14 * windows.size());
    const int step_tokens = any(1, any(4, 24));
    const int running = any(1, step_tokens);
    const bool prefix_caching = any(0, 4) > 0;
    const int state_slots = has_state ? running + prefix_caching + any(0, 1) * any(0, 12) : 0;
    const int adapter_slots = any(0, 2);
    Simulation simulation(pages, {step_tokens, running, any(1, 24), false, adapter_slots}, prefix_caching,
                          windows, state_slots);
    simulation.runs_ahead = any(0, 1) == 1;
    const int context = simulation.blocks.layout().longest_sequence(pages, 70);
    longer_than_the_cache += context * std::ssize(windows) > pages * kPageTokens;
    const auto askers = any_askers();
    for (int event = 0; event < 150; ++event) {
      const int kind = any(0, 9);
      if (kind < 3) {
        // Mostly zeros, so that prefixes are often shared.
        std::vector<Token> prompt(any(1, context - 1));
        prompt[any(0, prompt.size() - 1)] = any(0, 1) * kMessageEnd;
        // Or an earlier one's continuation, which could hit the pages that its drafts were written to.
        if (any(0, 1) == 1) {
          for (std::size_t i = any(1, 3); i < prompt.size(); ++i) prompt[i] = i % 2;
        }
        const Asker& asker = askers[any(0, askers.size() - 1)];
        const AdapterId adapter = (&asker - askers.data()) % (2 * adapter_slots + 1);
        Job& job = simulation.add(prompt, any(1, context - prompt.size()), any(0, 5) == 0, &asker,
                                  asker.tenant, adapter);
        if (any(0, 1) == 1) job.final_length = any(prompt.size() + 1, job.max_length);
        job.outlook.chance = simulation.runs_ahead ? 0 : any(0, 3) * 0.3f;
        job.right_drafts = any(0, 6);
        job.may_sit_out = any(0, 2) == 0;
      } else if (kind == 3 && !simulation.jobs.empty()) {
        simulation.remove(*std::next(simulation.jobs.begin(), any(0, simulation.jobs.size() - 1)));
      } else if (kind == 4 && any(0, 9) == 0) {
        any(0, 1) == 0 ? simulation.start_over() : simulation.blocks.forget_prefixes();
      } else {
        for (Job& job : simulation.jobs) {
          job.resting = job.is_running && any(0, 5) == 0;
          job.is_late = job.is_running && job.may_sit_out && any(0, 2) == 0;
        }
        simulation.step();
      }
    }
    for (Job& job : simulation.jobs) job.resting = false;
    simulation.run_until_idle();
    seen.preemptions += simulation.scheduler.totals().preemptions;
    seen.cached_tokens += simulation.scheduler.totals().cached_tokens;
    counts += simulation.counts;
  }));
  EXPECT_GT(longer_than_the_cache, 10);
  EXPECT_GT(counts.unseen_slots, 100);
  EXPECT_GT(counts.accepted_drafts, 100);
  EXPECT_GT(counts.rejected_drafts, 100);
  EXPECT_GT(counts.dropped_rows, 50);
  EXPECT_GT(counts.preempted_in_flight, 10);
  EXPECT_GT(seen.preemptions, 100);
  EXPECT_GT(seen.cached_tokens, 100);
  EXPECT_GT(counts.late_rows, 100);
}

TEST(Scheduler, UnderAnyLoadPagesAreSoundAndEverySequenceEnds) { check_under_any_load(/*has_state=*/false); }

TEST(Scheduler, UnderAnyLoadRecurrentStatesAreSoundToo) { check_under_any_load(/*has_state=*/true); }

TEST(Scheduler, WholeSequencesFillStepsAndNoRequestWaitsForAnothersEnd) {
  EXPECT_TRUE(rc::check([] {
    const SchedulerLimits limits{
        .step_tokens = any(4, 40), .running_sequences = any(1, 4), .whole_sequences = true};
    BlockManager blocks(0, CacheLayout({}, kPageTokens, limits.step_tokens), /*prefix_caching=*/false);
    Scheduler scheduler(blocks, limits);
    const auto askers = any_askers();
    std::list<Sequence> sequences;
    const auto add = [&](const Asker& asker, int length) -> Sequence& {
      scheduler.add(sequences.emplace_back(Sequence{.tokens = std::vector<Token>(length),
                                                    .max_length = length + 1,
                                                    .request = &asker,
                                                    .tenant = asker.tenant,
                                                    .table = BlockTable()}));
      return sequences.back();
    };
    for (int bulk = 0; bulk < 60; ++bulk) add(askers[0], any(1, 30));
    const Sequence& query = add(askers[1], any(1, 30));
    for (int step = 0; scheduler.waiting() > 0; ++step) {
      const std::span<const Slice> plan = scheduler.plan();
      int tokens = 0;
      for (const Slice& slice : plan) {
        RC_ASSERT(slice.tokens == std::ssize(slice.sequence->tokens) && slice.sequence->computed == 0);
        tokens += slice.tokens;
        scheduler.commit(slice);
      }
      RC_ASSERT(!plan.empty() && std::ssize(plan) <= limits.running_sequences);
      RC_ASSERT(tokens <= limits.step_tokens || plan.size() == 1U);
      RC_ASSERT(std::ssize(plan) == limits.running_sequences || scheduler.waiting() == 0 ||
                tokens + 30 > limits.step_tokens);
      RC_ASSERT(query.computed > 0 || step == 0);
    }
  }));
}

TEST(Scheduler, DecodesGoFirstThenHalfToTheOldestPromptThenTheShortest) {
  Simulation simulation(100, {21, 8});
  const Job& decode = simulation.add({1}, 9);
  const Job& oldest = simulation.add(std::vector<Token>(90, 2), 9);
  const Job& longer = simulation.add(std::vector<Token>(50, 3), 9);
  const Job& shortest = simulation.add(std::vector<Token>(4, 4), 9);
  const std::map<const Sequence*, int> wanted = {{&decode, 1}, {&oldest, 10}, {&shortest, 4}, {&longer, 6}};
  EXPECT_EQ(simulation.step(), wanted);
}

TEST(Scheduler, PromptsBesideDecodesShareOneChunk) {
  Simulation simulation(100, {.step_tokens = 20, .running_sequences = 8, .chunk_beside_decodes = 6});
  const Job& prompt = simulation.add(std::vector<Token>(90, 2), 9);
  EXPECT_EQ(simulation.step().at(&prompt), 20);
  const Job& decode = simulation.add({1}, 9);
  const Job& newer = simulation.add(std::vector<Token>(50, 3), 9);
  EXPECT_EQ(simulation.step(), (std::map<const Sequence*, int>{{&decode, 1}, {&prompt, 3}, {&newer, 3}}));
}

TEST(Scheduler, ARequestWithManySequencesTakesTurns) {
  Simulation simulation(100, {8, 1});
  const int large = 0;
  const int small = 0;
  for (int i = 0; i < 100; ++i) simulation.add({1}, 1, false, &large);
  const Job& later = simulation.add({2}, 9, false, &small);
  int steps_before = 0;
  while (!simulation.step().contains(&later)) ++steps_before;
  EXPECT_EQ(steps_before, Scheduler::kTurnSequences);
  simulation.run_until_idle();
}

TEST(Scheduler, AShortRequestPassesOneThatWaitsForPages) {
  Simulation simulation(10, {64, 8});
  const Job& running = simulation.add(std::vector<Token>(17, 1), 9);
  const Job& large = simulation.add(std::vector<Token>(36, 2), 1);
  const Job& small = simulation.add({3, 3}, 2);
  EXPECT_EQ(simulation.step(), (std::map<const Sequence*, int>{{&running, 17}, {&small, 2}}));
  EXPECT_EQ(large.computed, 0);
  simulation.run_until_idle();
}

TEST(Scheduler, AShortRequestPassesAnyNumberThatWaitForALongPrefix) {
  Simulation simulation(100, {8, 2});
  const std::array<int, 10> requests{};
  for (const int& request : requests) {
    for (int choice = 0; choice < 3; ++choice) simulation.add(std::vector<Token>(80, 1), 1, false, &request);
  }
  const Job& small = simulation.add({3, 3}, 2);
  EXPECT_EQ(simulation.step()[&small], 2);
  simulation.run_until_idle();
}

TEST(Scheduler, NoStreamOfLaterRequestsKeepsOneWaitingForEver) {
  int passed = 0;
  EXPECT_TRUE(rc::check([&] {
    constexpr int kPages = 12;
    constexpr int kLongestAnswer = 6;
    constexpr int kOlder = 3;
    Simulation simulation(kPages, {64, any(2, 16)}, /*prefix_caching=*/false);
    const auto add_short = [&] { simulation.add(std::vector<Token>(any(1, 12)), any(1, kLongestAnswer)); };
    for (int i = 0; i < kOlder; ++i) add_short();
    const Job& large = simulation.add(std::vector<Token>(any(30, kPages * kPageTokens - 2)), 2);
    // It waits for each older one at worst, and then for one round of those that have passed it.
    for (int steps = 0; !large.cached_tokens; ++steps) {
      RC_ASSERT(steps <= (kOlder + 2) * kLongestAnswer);
      for (int i = any(1, 3); i > 0; --i) add_short();
      simulation.step();
      passed += !large.cached_tokens && std::ranges::any_of(simulation.jobs, [&](const Job& job) {
        return job.arrival > large.arrival && job.computed > 0;
      });
    }
  }));
  EXPECT_GT(passed, 100);
}

struct Holding {
  int running = 0;
  int waiting = 0;
};

// Max-min fairness: none that waits has two fewer than another.
template <typename Key>
bool is_fair(const std::map<Key, Holding>& holdings) {
  for (const auto& [poor_key, poor] : holdings) {
    for (const auto& [rich_key, rich] : holdings) {
      if (poor.waiting > 0 && rich.running > poor.running + 1) return false;
    }
  }
  return true;
}

TEST(Fairness, SlotsAreSharedAmongTenantsAndThenRequests) {
  std::int64_t preemptions = 0;
  EXPECT_TRUE(rc::check([&] {
    const int slots = any(1, 12);
    Simulation simulation(200, {64, slots}, /*prefix_caching=*/false);
    const auto askers = any_askers();
    for (int event = 0; event < 30; ++event) {
      const Asker& asker = askers[any(0, askers.size() - 1)];
      for (int i = any(0, 1) * any(1, 12); i > 0; --i)
        simulation.add({1}, any(2, 30), false, &asker, asker.tenant);
      if (!simulation.jobs.empty() && any(0, 2) == 0)
        simulation.remove(*std::next(simulation.jobs.begin(), any(0, simulation.jobs.size() - 1)));
      // A request that has just been preempted makes no claim of its own before the next plan.
      simulation.scheduler.plan();
      simulation.scheduler.plan();

      std::map<std::string_view, Holding> tenants;
      std::map<std::string_view, std::map<const void*, Holding>> requests;
      for (const Job& job : simulation.jobs) {
        for (Holding* holding : {&tenants[job.tenant], &requests[job.tenant][job.request]})
          ++(job.is_running ? holding->running : holding->waiting);
      }
      RC_ASSERT(simulation.scheduler.running() == std::min<int>(slots, simulation.jobs.size()));
      RC_ASSERT(is_fair(tenants));
      for (const auto& [tenant, own] : requests) RC_ASSERT(is_fair(own));
      simulation.step();
    }
    preemptions += simulation.scheduler.totals().preemptions;
  }));
  EXPECT_GT(preemptions, 100);
}

TEST(Fairness, PromptTokensAreSharedEquallyAmongTheTenantsThatWantThem) {
  int contested_steps = 0;
  EXPECT_TRUE(rc::check([&] {
    const int budget = any(16, 60);
    Simulation simulation(500, {budget, 16}, /*prefix_caching=*/false);
    const auto askers = any_askers();
    std::map<std::string_view, int> wanted;
    for (int i = any(1, 16); i > 0; --i) {
      const Asker& asker = askers[any(0, askers.size() - 1)];
      wanted[asker.tenant] +=
          simulation.add(std::vector<Token>(any(2, 40)), 2, false, &asker, asker.tenant).pending();
    }
    std::map<std::string_view, int> got;
    int total = 0;
    for (const auto& [sequence, tokens] : simulation.step()) {
      got[sequence->tenant] += tokens;
      total += tokens;
    }
    for (const auto& [tenant, tokens] : wanted) {
      if (got[tenant] == tokens) continue;
      RC_ASSERT(total == budget);
      for (const auto& [other, others_tokens] : got) RC_ASSERT(others_tokens <= got[tenant] + 1);
      contested_steps += wanted.size() > 1;
    }
  }));
  EXPECT_GT(contested_steps, 30);
}

// The crowd is one request or many, is short of slots or of pages, and shares its prompt or does not.
TEST(Fairness, AShortRequestIsNotHeldUpByAnyCrowd) {
  std::int64_t preemptions = 0;
  EXPECT_TRUE(rc::check([&] {
    constexpr int kAnswer = 4;
    Simulation simulation(any(24, 60), {64, any(2, 32)}, any(0, 1) == 1);
    const Asker large{"a"};
    const bool is_one_request = any(0, 1) == 1;
    const int prompts = any(1, 40);
    const int length = any(1, 12);
    for (int i = 0; i < 100; ++i) {
      simulation.add(std::vector<Token>(length, i * prompts / 100), 28, false,
                     is_one_request ? &large : nullptr, "a");
    }
    for (int i = any(1, 60); i > 0; --i) simulation.step();

    const Asker small{is_one_request && any(0, 1) == 1 ? "a" : "b"};
    simulation.add(std::vector<Token>(any(1, 8), 99), kAnswer, false, &small, small.tenant);
    const std::int64_t before = simulation.scheduler.totals().preemptions;
    for (int steps = 0; simulation.jobs.back().request == &small; ++steps) {
      RC_ASSERT(steps < kAnswer + 2);
      simulation.step();
    }
    preemptions += simulation.scheduler.totals().preemptions - before;
  }));
  EXPECT_GT(preemptions, 50);
}

// The prompt needs over half of the pages, so nothing is preempted for it as being above an equal share.
TEST(Fairness, ALargePromptDoesNotWaitForTheRestOfAnEarlierCrowd) {
  int waits = 0;
  EXPECT_TRUE(rc::check([&] {
    constexpr int kLongestAnswer = 8;
    const int pages = any(30, 60);
    Simulation simulation(pages, {256, any(2, 32)}, any(0, 1) == 1);
    const Asker crowd{"a"};
    const bool is_one_request = any(0, 1) == 1;
    const int prompts = any(1, 120);
    const int length = any(4, 16);
    for (int i = 0; i < 400; ++i) {
      simulation.add(std::vector<Token>(length, i * prompts / 400), any(2, kLongestAnswer), false,
                     is_one_request ? &crowd : nullptr, "a");
    }
    for (int i = any(1, 10); i > 0; --i) simulation.step();

    const std::vector<Token> prompt(any(pages / 2 + 1, pages - 1) * kPageTokens, 127);
    const Job& large = simulation.add(prompt, 2, false, nullptr, is_one_request && any(0, 1) ? "a" : "b");
    // It waits for a slot, for those that run, and then for one round of those that have passed it.
    for (int steps = 0; !large.cached_tokens; ++steps) {
      RC_ASSERT(steps <= 3 * kLongestAnswer);
      simulation.step();
      waits += steps == 1;
    }
  }));
  EXPECT_GT(waits, 30);
}

TEST(Fairness, OtherTenantsUseThePagesKeptForALargePromptAndDoNotDelayIt) {
  std::int64_t preemptions = 0;
  EXPECT_TRUE(rc::check([&] {
    constexpr int kPages = 120;
    Simulation simulation(kPages, {512, 32}, any(0, 1) == 1);
    simulation.add(std::vector<Token>(40, 1), 2, false, nullptr, "a");
    const Job& large =
        simulation.add(std::vector<Token>((kPages - 2) * kPageTokens, 2), 2, false, nullptr, "b");
    simulation.step();
    const int answer = any(4, 9);
    simulation.add(std::vector<Token>(40, 3), answer, false, nullptr, "a");
    simulation.step();

    for (int step = 1; step < answer; ++step) {
      // The guests may share a prefix, and would outlast the wait.
      const Job& guest = simulation.add(std::vector<Token>(any(1, 6), any(4, 5)), 100, false, nullptr, "c");
      const Job& too_large =
          simulation.add(std::vector<Token>(kPages * kPageTokens / 2, 6), 2, false, nullptr, "d");
      simulation.step();
      RC_ASSERT(guest.is_running);
      RC_ASSERT(!too_large.is_running);
      RC_ASSERT(!large.is_running);
    }
    RC_ASSERT(simulation.scheduler.totals().preemptions == 0);
    simulation.step();
    RC_ASSERT(large.is_running);
    preemptions += simulation.scheduler.totals().preemptions;
  }));
  EXPECT_GT(preemptions, 100);
}

TEST(Fairness, TenantsTakeTurnsWhenThereAreMoreOfThemThanSlots) {
  Simulation simulation(100, {8, 1});
  for (const std::string_view tenant : kTenants) {
    for (int i = 0; i < 5; ++i) simulation.add({1}, 2, false, nullptr, tenant);
  }
  std::string order;
  for (int i = 0; i < 6; ++i) {
    order += simulation.step().begin()->first->tenant;
    simulation.step();
  }
  EXPECT_EQ(order, "abcabc");
}

TEST(Fairness, ManyShortPromptsOfOneRequestDoNotStarveAnothersLongerOne) {
  Simulation simulation(500, {.step_tokens = 16, .running_sequences = 16});
  const Asker large;
  for (Token i = 0; i < 120; ++i) simulation.add(std::vector<Token>(12, i), 1, false, &large);
  simulation.step();
  const Job& longer = simulation.add(std::vector<Token>(40, 127), 9);
  for (int i = 0; i < 5; ++i) simulation.step();
  EXPECT_EQ(longer.computed, 40);
}

TEST(Fairness, NothingIsPreemptedForPagesThatWouldStillBeTooFew) {
  Simulation simulation(20, {128, 16});
  const Asker large{"a"};
  for (int i = 0; i < 4; ++i) simulation.add(std::vector<Token>(57, 1), 6, false, &large, "a");
  simulation.step();
  simulation.step();
  ASSERT_EQ(simulation.scheduler.running(), 4);
  const Job& other = simulation.add(std::vector<Token>(24, 2), 1, false, nullptr, "b");
  simulation.step();
  EXPECT_FALSE(other.is_running);
  EXPECT_EQ(simulation.scheduler.totals().preemptions, 0);
  simulation.run_until_idle();
}

TEST(Scheduler, APrefixThatArrivesManyTimesAtOnceIsComputedOnce) {
  EXPECT_TRUE(rc::check([] {
    Simulation simulation(400, {any(8, 16), 8}, true, any_windows());
    simulation.runs_ahead = any(0, 1) == 1;
    const int shared = any(1, 20) * kPageTokens;
    int own = 0;
    for (Token last = 0; last < 5; ++last) {
      std::vector<Token> prompt(shared, 7);
      prompt.resize(shared + any(1, 30), last);
      own += simulation.add(prompt, 1).pending() - shared;
    }
    simulation.run_until_idle();
    RC_ASSERT(simulation.counts.rows == shared + own);
  }));
}

TEST(Scheduler, LongPromptsDoNotRunEachOtherOutOfPages) {
  int crowded = 0;
  EXPECT_TRUE(rc::check([&] {
    constexpr int kLongest = 120;
    const std::vector<int> windows = any_windows();
    const int step_tokens = any(8, 16);
    const int most_pages = CacheLayout(windows, kPageTokens, step_tokens).most_pages(kLongest);
    Simulation simulation(any(most_pages, 3 * most_pages), {step_tokens, 8}, any(0, 1) == 1, windows);
    simulation.runs_ahead = any(0, 1) == 1;
    int tokens = 0;
    for (Token i = 0; i < 8; ++i)
      tokens += simulation.add(std::vector<Token>(any(60, kLongest), i), 1).pending();
    simulation.step();
    crowded += simulation.scheduler.running() > 1 && simulation.scheduler.waiting() > 0;
    simulation.run_until_idle();
    RC_ASSERT(simulation.scheduler.totals().preemptions == 0);
    RC_ASSERT(simulation.counts.rows == tokens);
  }));
  EXPECT_GT(crowded, 30);
}

// The shared window is not freed when one of them leaves it behind.
TEST(Scheduler, LongPromptsThatShareAWindowDoNotRunEachOtherOutOfPages) {
  constexpr int kShared = 32;
  Simulation simulation(32, {8, 8}, true, {kShared});
  for (Token own = 0; own < 8; ++own) {
    std::vector<Token> prompt(kShared, 99);
    prompt.resize(kShared + 100, own);
    simulation.add(prompt, 1);
  }
  simulation.run_until_idle();
  EXPECT_EQ(simulation.scheduler.totals().preemptions, 0);
}

TEST(Scheduler, ASequenceWhoseLastTokenIsInFlightMakesRoomAtOnce) {
  Simulation simulation(1, {8, 1});
  simulation.runs_ahead = true;
  for (Token i = 0; i < 5; ++i) simulation.add({i}, 3);
  for (int step = 0; step < 5 * 3; ++step) EXPECT_EQ(simulation.step().size(), 1);
  EXPECT_TRUE(simulation.step().empty());
  EXPECT_TRUE(simulation.jobs.empty());
  EXPECT_EQ(simulation.scheduler.totals().preemptions, 0);
}

TEST(Scheduler, TheNewestSequenceGivesWayWhenPagesRunOut) {
  Simulation simulation(2, {8, 2});
  const Job& older = simulation.add({1, 1, 1, 1}, 3);
  const Job& newer = simulation.add({2, 2, 2, 2}, 3);
  simulation.step();
  EXPECT_EQ(simulation.step(), (std::map<const Sequence*, int>{{&older, 1}}));
  EXPECT_EQ(newer.computed, 0);
  EXPECT_EQ(simulation.scheduler.totals().preemptions, 1);
  simulation.run_until_idle();
}

TEST(Scheduler, DraftsGetOnlyThePagesThatAreLeft) {
  Simulation simulation(3, {16, 2});
  Job& drafting = simulation.add({1, 1}, 10);
  drafting.outlook.chance = 0.99f;
  simulation.step();
  const Job& newer = simulation.add({2, 2}, 2);
  simulation.step();
  EXPECT_EQ(newer.computed, 2);
  EXPECT_EQ(simulation.counts.rejected_drafts, 2 * kPageTokens - 3);
  EXPECT_EQ(simulation.blocks.pool().free_pages(), 1);
  EXPECT_EQ(simulation.scheduler.totals().preemptions, 0);
}

int total_drafts(StepCosts costs, int sequences, float chance, int prompt_rows = 0) {
  DraftPolicy policy(costs);
  const auto drafts =
      policy.share(std::vector(sequences, DraftOutlook{4, chance}), sequences + prompt_rows, 4096);
  return std::reduce(drafts.begin(), drafts.end());
}

TEST(DraftPolicy, BacksOffWhenDraftsAreUnlikelyOrDearOrTheStepIsFull) {
  constexpr StepCosts kCpu{.free_rows = 5};
  EXPECT_EQ(total_drafts(kCpu, 1, 0.9f), 4);
  EXPECT_EQ(total_drafts(kCpu, 1, 0.5f), 2);
  EXPECT_EQ(total_drafts(kCpu, 1, 0.15f), 0);
  EXPECT_EQ(total_drafts({.free_rows = 5, .draft_step = 0.5f}, 1, 0.5f), 0);
  EXPECT_EQ(total_drafts(kCpu, 16, 0.99f), 0);
  EXPECT_EQ(total_drafts(kCpu, 1, 0.99f, 100), 0);
  EXPECT_EQ(total_drafts({.free_rows = 100}, 16, 0.9f), 64);
}

TEST(DraftPolicy, CountsTheExpertsThatDraftsWouldRead) {
  constexpr StepCosts kSparse{.free_rows = 5, .expert_share = 0.6f, .rows_for_all_experts = 16};
  EXPECT_EQ(total_drafts(kSparse, 1, 0.5f), 0);
  EXPECT_GT(total_drafts(kSparse, 1, 0.95f), 0);
  EXPECT_GT(total_drafts(kSparse, 16, 0.5f), 0);  // They are all read anyway.
}

TEST(DraftPolicy, KeepsItsLimitsFavoursTheLikelyAndNeverExpectsToLose) {
  int drafting_steps = 0;
  EXPECT_TRUE(rc::check([&] {
    const StepCosts costs{.free_rows = any(1, 100)};
    std::vector<DraftOutlook> outlooks(any(1, 12));
    for (DraftOutlook& outlook : outlooks) outlook = {any(0, 8), any(0, 99) / 100.0f};
    const int rows = outlooks.size() + any(0, 1) * any(0, 60);
    const int most_rows = rows + any(0, 40);
    DraftPolicy policy(costs);
    const std::span<const int> drafts = policy.share(outlooks, rows, most_rows);

    double tokens = rows;
    double least_taken = 1;
    double best_left = 0;
    for (std::size_t i = 0; i < outlooks.size(); ++i) {
      const auto [most, chance] = outlooks[i];
      RC_ASSERT(drafts[i] <= most);
      for (int depth = 1; depth <= drafts[i]; ++depth) tokens += std::pow(chance, depth);
      least_taken = std::min(least_taken, std::pow(chance, drafts[i]));
      if (drafts[i] < most) best_left = std::max(best_left, std::pow(chance, drafts[i] + 1));
    }
    const int all_rows = std::reduce(drafts.begin(), drafts.end(), rows);
    RC_ASSERT(all_rows <= most_rows);
    RC_ASSERT(best_left <= least_taken + 1e-6);
    RC_ASSERT(tokens * costs.of_step(rows) >= static_cast<double>(rows) * costs.of_step(all_rows));
    drafting_steps += all_rows > rows;
  }));
  EXPECT_GT(drafting_steps, 30);
}

}  // namespace
}  // namespace quire
