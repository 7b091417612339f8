// A host thread for each rank, and the promise that one rank's failure hangs no other.
//
// A rank that throws, or that takes too long, fails them all for good. The others learn of it in meet() or
// check(), and each then runs `leave` and ends. But a thread may be inside a call that waits for a dead GPU,
// and nothing can bring it back: the process then prints the cause and exits with status 1.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace quire::cuda {

struct RankLimits {
  std::chrono::milliseconds task = std::chrono::minutes(10);
  std::chrono::milliseconds leaving = std::chrono::seconds(30);  // From a failure, or the destructor's start.
};

class RankThreads {
 public:
  using Task = std::function<void(int rank)>;

  // `leave` is the last that each thread does. It must not throw.
  RankThreads(int ranks, Task leave, RankLimits limits = {});
  RankThreads(const RankThreads&) = delete;
  RankThreads& operator=(const RankThreads&) = delete;
  ~RankThreads();

  int ranks() const { return static_cast<int>(busy_.size()); }

  // Returns or throws once no rank is in `task` any more. The exception has the first failure and its GPU.
  template <typename Body>
  void run(const Body& task, std::optional<std::chrono::milliseconds> limit = {}) {
    run_task(std::cref(task),
             limit.value_or(limits_.task));  // Which a std::function holds without allocating.
  }

  // For use in a task. Both throw if a rank has failed.
  void meet();  // Waits until all ranks have called it.
  void check() const;

  bool failed() const { return failed_; }

 private:
  void run_task(const Task& task, std::chrono::milliseconds limit);
  void work(int rank);
  void watch();
  void fail_all(int rank, const std::string& cause);
  void stop();

  const Task leave_;
  const RankLimits limits_;

  std::atomic<bool> failed_ = false;
  std::atomic<int> arrived_ = 0;  // At the current meeting.
  std::atomic<unsigned> meetings_ = 0;

  // mutex_ guards these.
  std::mutex mutex_;
  std::condition_variable started_, finished_, ending_;
  const Task* task_ = nullptr;
  std::vector<bool> busy_;  // The ranks that have yet to finish task_.
  std::string cause_;
  bool stopping_ = false;
  int living_ = 0;

  std::vector<std::jthread> threads_;  // The ranks' and the watch. Last, so that they are joined first.
};

}  // namespace quire::cuda
