#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>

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

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++loops_;
  loops_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int tasks, const void* body, Call call) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) call(body, task, 0);
    return;
  }
  body_ = body;
  call_ = call;
  for (int thread = 0; thread < threads(); ++thread) {
    shares_[thread].next.store(std::int64_t{tasks} * thread / threads(), std::memory_order_relaxed);
    shares_[thread].end = std::int64_t{tasks} * (thread + 1) / threads();
  }
  gate_ += kOpen;
  ++loops_;
  loops_.notify_all();
  take_tasks(0);
  gate_ -= kOpen;
  while (!spin_briefly_until([&] { return gate_ == 0; })) {
  }
}

void ThreadPool::take_tasks(int thread) {
  for (int i = 0; i < threads(); ++i) {
    Share& share = shares_[(thread + i) % threads()];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) call_(body_, task, thread);
    }
  }
}

void ThreadPool::work(int thread) {
  for (std::uint32_t seen = 0; !stopping_;) {
    const auto bedtime = std::chrono::steady_clock::now() + kSpinTime;
    while (!spin_briefly_until([&] { return loops_ != seen; })) {
      if (std::chrono::steady_clock::now() > bedtime) loops_.wait(seen);
    }
    seen = loops_;
    if (gate_++ & kOpen) take_tasks(thread);
    --gate_;
  }
}

}  // namespace quire
