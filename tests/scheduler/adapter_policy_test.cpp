#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "tests/scheduler/simulation.h"

namespace quire {
namespace {

TEST(AdapterPolicy, ABusyAdapterCannotKeepAnotherWaiting) {
  EXPECT_TRUE(rc::check([] {
    const int slots = any(1, 3);
    const int longest = any(2, 10);
    Simulation simulation(400, {.step_tokens = 64, .running_sequences = 64, .adapter_slots = slots});
    // Its tenant runs the most, so it is always offered last.
    for (int i = 0; i < 40; ++i) simulation.add({i}, 35, false, nullptr, "late");
    const Job* waiting = nullptr;
    for (int step = 0; !waiting || !waiting->is_running; ++step) {
      for (AdapterId busy = 1; busy <= slots; ++busy)
        simulation.add({1}, any(2, longest), false, nullptr, "early", busy);
      if (step == 1) waiting = &simulation.add({1}, 30, false, nullptr, "late", slots + 1);
      simulation.step();
      RC_ASSERT(step <= 2 * longest + 3);
    }
  }));
}

TEST(AdapterPolicy, TwoBusyAdaptersShareASlotInWholeBatches) {
  Simulation simulation(100, {.step_tokens = 16, .running_sequences = 8, .adapter_slots = 1});
  for (int i = 0; i < 64; ++i) simulation.add({i}, 4, false, nullptr, {}, 1 + i % 2);
  int steps = 0;
  int swaps = 0;
  for (AdapterId last = 1; !simulation.jobs.empty(); ++steps) {
    simulation.step();
    const auto running = std::ranges::find_if(simulation.jobs, &Job::is_running);
    if (running != simulation.jobs.end()) swaps += std::exchange(last, running->adapter) != running->adapter;
  }
  EXPECT_LE(steps, 40);  // Full batches would take 32.
  EXPECT_GE(swaps, 3);
}

}  // namespace
}  // namespace quire
