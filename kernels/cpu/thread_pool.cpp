#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>

#include "kernels/cpu/task_split.h"

namespace quire {
namespace {

// Longer than the gap between two steps, so workers sleep only when the engine is idle.
constexpr std::chrono::microseconds kSpinTime(1000);

// Spins for a few microseconds, then offers the core to others, such as the server's threads.
template <typename Condition>
bool spin_briefly_until(const Condition& condition) {
  for (int i = 0; i < 256; ++i) {
    if (condition()) return true;
    hwy::Pause();
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads, std::span<const cpu_set_t> homes) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      std::thread& worker = workers_.emplace_back([this, thread] { work(thread); });
      // If the system refuses, the worker runs anywhere, which is only slower.
      if (!homes.empty()) pthread_setaffinity_np(worker.native_handle(), sizeof(cpu_set_t), &homes[thread]);
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  announce(0);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::announce(int tasks) {
  const std::uint32_t loop = loop_.load(std::memory_order_relaxed).loop + 1;
  if (loop == 0) {
    // The numbers start again, so an old count in a share must not pass for a new loop's.
    loop_ = Count();
    for (Share& share : shares_) share.taken = Count();
  }
  loop_ = {std::max(loop, 1U), tasks};
  loop_.notify_all();
}

void ThreadPool::run(int tasks, const void* body, Call call) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) call(body, task, 0);
    return;
  }
  body_ = body;
  call_ = call;
  announce(tasks);
  const Count loop = loop_;
  awaited_ += tasks;
  for (int owner = 0; owner < threads(); ++owner) awaited_ -= run_share(loop, owner, 0);
  while (!spin_briefly_until([&] { return finished_ == awaited_; })) {
  }
}

// Runs what is left of a share, and returns how many tasks that was.
int ThreadPool::run_share(Count loop, int owner, int thread) {
  const int first = cpu::cut(loop.tasks, threads(), owner);
  const int tasks = cpu::cut(loop.tasks, threads(), owner + 1) - first;
  if (tasks == 0) return 0;
  std::atomic<Count>& share = shares_[owner].taken;
  int finished = 0;
  for (Count seen = share;;) {
    // Another loop's count may also be a later one's, if this thread has fallen behind.
    if (seen.loop != loop.loop && loop_.load().loop != loop.loop) break;
    const int taken = seen.loop == loop.loop ? seen.tasks : 0;
    if (taken == tasks) break;
    if (!share.compare_exchange_weak(seen, {loop.loop, taken + 1})) continue;
    call_(body_, first + taken, thread);
    ++finished;
    seen = share;
  }
  return finished;
}

void ThreadPool::work(int thread) {
  for (Count seen; !stopping_;) {
    const auto bedtime = std::chrono::steady_clock::now() + kSpinTime;
    while (!spin_briefly_until([&] { return loop_.load().loop != seen.loop; })) {
      if (std::chrono::steady_clock::now() > bedtime) loop_.wait(seen);
    }
    seen = loop_;
    for (int i = 0; i < threads() && loop_.load().loop == seen.loop; ++i) {
      if (const int finished = run_share(seen, (thread + i) % threads(), thread)) finished_ += finished;
    }
  }
}

}  // namespace quire
