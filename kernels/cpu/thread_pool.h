#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

namespace quire {

// Runs loops of independent tasks, hundreds to a step, so a hand-off must cost only a few cache misses.
//
// Each thread starts on its own contiguous share of the tasks and then helps with the others', its
// neighbours' first. A loop waits only for tasks that have been taken, so a thread that the system has put
// aside costs only its speed. Workers spin between loops, and sleep when none has come for a while.
class ThreadPool {
 public:
  // The thread that calls for_each counts as the first of `threads`. If `homes` is not empty, it has the CPUs
  // for each thread, and the workers keep to theirs. The caller's affinity is not the pool's to change.
  explicit ThreadPool(int threads, std::span<const cpu_set_t> homes = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls body(task, thread) for each task below `tasks` and returns when all are done. `body` must not
  // throw. One caller at a time, unless the pool has a single thread.
  template <typename Body>
  void for_each(int tasks, const Body& body) {
    run(tasks, &body,
        [](const void* erased, int task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void* body, int task, int thread);

  // A loop's number with a count of its tasks, so that one atomic operation covers both.
  struct alignas(8) Count {
    std::uint32_t loop = 0;
    int tasks = 0;
  };

  // The tasks that have been taken from it, which are none if the loop is an earlier one. So nothing has to
  // reset it, and it stays in its thread's cache.
  struct alignas(64) Share {
    std::atomic<Count> taken;
  };

  void run(int tasks, const void* body, Call call);
  int run_share(Count loop, int owner, int thread);
  void work(int thread);
  void announce(int tasks);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_ = false;

  // A worker reads the body only once it has taken a task, which keeps the loop from ending.
  alignas(64) std::atomic<Count> loop_;
  const void* body_ = nullptr;
  Call call_ = nullptr;

  alignas(64) std::atomic<std::uint32_t> finished_ = 0;  // Tasks, by the workers, of all loops.
  alignas(64) std::uint32_t awaited_ = 0;
};

}  // namespace quire
