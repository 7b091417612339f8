#include "kernels/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <latch>
#include <random>

#include "kernels/cpu/task_split.h"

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

TEST(ThreadPool, KeepsItsWorkersToTheirHomes) {
  cpu_set_t home{};
  CPU_SET(sched_getcpu(), &home);
  ThreadPool pool(3, std::vector(3, home));
  std::latch all_inside(3);
  std::vector<cpu_set_t> found(3);
  pool.for_each(3, [&](int, int thread) {
    sched_getaffinity(0, sizeof(cpu_set_t), &found[thread]);
    all_inside.arrive_and_wait();
  });
  EXPECT_TRUE(CPU_EQUAL(&found[1], &home));
  EXPECT_TRUE(CPU_EQUAL(&found[2], &home));
}

TEST(GemmTasks, CoverEachRowOfEachPanelOnce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const int rows = static_cast<int>(random() % (trial % 2 ? 20 : 600));
    const int panels = 1 + static_cast<int>(random() % 70);
    const cpu::GemmTasks tasks(rows, panels, 1 + static_cast<int>(random() % 128));
    std::vector<int> covered(rows * panels);
    for (int index = 0; index < tasks.count(); ++index) {
      const auto task = tasks[index];
      ASSERT_TRUE(task.rows > 0 && task.rows <= cpu::kTaskRows);
      for (int row = 0; row < task.rows; ++row) ++covered.at(task.panel * rows + task.first_row + row);
    }
    ASSERT_EQ(covered, std::vector(rows * panels, 1));
  }
}

TEST(GemmTasks, AreCutByRowsOnlyForThreadsThatWouldBeIdle) {
  EXPECT_EQ(cpu::GemmTasks(16, 64, 2).count(), 64);
  EXPECT_EQ(cpu::GemmTasks(16, 64, 32).count(), 64);
  EXPECT_EQ(cpu::GemmTasks(16, 32, 96).count(), 96);
  EXPECT_EQ(cpu::GemmTasks(128, 64, 96).count(), 192);
}

}  // namespace
}  // namespace quire
