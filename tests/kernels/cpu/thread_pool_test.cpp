#include "kernels/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <latch>

namespace quire {
namespace {

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 3000; ++loop) {
      std::vector<int> runs(loop % 41);
      pool.for_each(runs.size(), [&](int task, int) { ++runs[task]; });
      ASSERT_EQ(runs, std::vector(runs.size(), 1));
    }
  }
}

TEST(ThreadPool, WakesAllItsSleepingWorkers) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  std::latch all_inside(3);
  std::vector<int> tasks_of_thread(3);
  pool.for_each(3, [&](int, int thread) {
    ++tasks_of_thread[thread];
    all_inside.arrive_and_wait();
  });
  EXPECT_EQ(tasks_of_thread, std::vector(3, 1));
}

}  // namespace
}  // namespace quire
