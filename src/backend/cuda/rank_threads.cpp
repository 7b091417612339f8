#include "backend/cuda/rank_threads.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"

namespace quire::cuda {
namespace {

// Ranks meet hundreds of times in a step without a graph, and mostly within microseconds of each other.
constexpr std::chrono::microseconds kSpinTime(200);

double seconds_of(std::chrono::duration<double> time) { return time.count(); }

}  // namespace

RankThreads::RankThreads(int ranks, Task leave, RankLimits limits)
    : leave_(std::move(leave)), limits_(limits), busy_(ranks) {
  try {
    threads_.emplace_back([this] { watch(); });
    for (int rank = 0; rank < ranks; ++rank) {
      const std::scoped_lock lock(mutex_);
      threads_.emplace_back([this, rank] { work(rank); });
      ++living_;
    }
  } catch (...) {
    stop();
    throw;
  }
}

RankThreads::~RankThreads() { stop(); }

void RankThreads::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  started_.notify_all();
  ending_.notify_all();
}

void RankThreads::run_task(const Task& task, std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  if (failed_) fail("{}", cause_);
  task_ = &task;
  busy_.assign(busy_.size(), true);
  started_.notify_all();
  const auto first_busy = [&] { return static_cast<int>(std::ranges::find(busy_, true) - busy_.begin()); };
  const auto is_done = [&] { return first_busy() == ranks(); };
  // In slices, so that a time for which the process was stopped, as by Ctrl-Z, counts for little.
  constexpr int kSlices = 10;
  for (int slice = 0; slice < kSlices; ++slice) finished_.wait_for(lock, limit / kSlices, is_done);
  if (!is_done()) {
    fail_all(first_busy(),
             fmt::format("no answer after {} s, from it or from a GPU that it waits for", seconds_of(limit)));
    finished_.wait(lock, is_done);
  }
  if (failed_) fail("{}", cause_);
}

void RankThreads::work(int rank) {
  std::unique_lock lock(mutex_);
  const auto has_task = [&] {
    started_.wait(lock, [&] { return busy_[rank] || stopping_; });
    return static_cast<bool>(busy_[rank]);
  };
  while (has_task()) {
    lock.unlock();
    try {
      (*task_)(rank);
      lock.lock();
    } catch (const std::exception& error) {
      lock.lock();
      fail_all(rank, error.what());
    }
    busy_[rank] = false;
    if (std::ranges::count(busy_, true) == 0) finished_.notify_one();
  }
  lock.unlock();
  leave_(rank);
  lock.lock();
  --living_;
  ending_.notify_all();
}

// The handlers that exit() runs would wait for the GPUs too.
void RankThreads::watch() {
  std::unique_lock lock(mutex_);
  ending_.wait(lock, [&] { return stopping_; });
  if (ending_.wait_for(lock, limits_.leaving, [&] { return living_ == 0; })) return;
  fmt::print(stderr, "quire: {}; {} of {} GPUs did not stop within {} s\n",
             failed_ ? cause_ : "shutting down", living_, ranks(), seconds_of(limits_.leaving));
  std::_Exit(EXIT_FAILURE);
}

// Under the lock.
void RankThreads::fail_all(int rank, const std::string& cause) {
  if (failed_) return;
  cause_ = fmt::format("GPU {}: {}", rank, cause);
  failed_ = true;
  ++meetings_;
  meetings_.notify_all();
  stopping_ = true;
  started_.notify_all();
  ending_.notify_all();
}

void RankThreads::meet() {
  const unsigned meeting = meetings_;
  check();  // A later failure ends this meeting.
  if (++arrived_ == ranks()) {
    arrived_ = 0;
    ++meetings_;
    meetings_.notify_all();
  }
  const auto bedtime = std::chrono::steady_clock::now() + kSpinTime;
  while (meetings_ == meeting && std::chrono::steady_clock::now() < bedtime) std::this_thread::yield();
  meetings_.wait(meeting);
  check();
}

void RankThreads::check() const {
  if (failed_) fail("another GPU has failed");
}

}  // namespace quire::cuda
