#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace quire {

// Runs loops of independent tasks, hundreds to a step, so a hand-off must cost about a cache miss.
//
// Each thread starts on its own contiguous share of the tasks and then helps with the others'. A loop
// never waits for a worker that has not joined it, so a thread that the system has put aside costs
// only its speed. Workers spin between loops, and sleep when none has come for a while.
class ThreadPool {
 public:
  // The thread that calls for_each counts as one of `threads`.
  explicit ThreadPool(int threads);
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

  struct alignas(64) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  // gate_ is kOpen while workers may join the loop, plus the number of those inside it.
  static constexpr std::uint32_t kOpen = 1U << 31;

  void run(int tasks, const void* body, Call call);
  void take_tasks(int thread);
  void work(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<std::uint32_t> loops_ = 0;
  alignas(64) std::atomic<std::uint32_t> gate_ = 0;
};

}  // namespace quire
