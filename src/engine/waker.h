#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/channel.h"

namespace quire {

// Wakes the callers who have news. Each wake is a system call, and hundreds would hold up the next step for
// longer than all its other bookkeeping, so a crowd is woken by a thread of its own.
class Waker {
 public:
  using Channels = std::vector<std::shared_ptr<Channel>>;

  // Empties `channels`. All are woken before the waker is gone.
  void wake(Channels& channels);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any handed_over_;
  Channels pending_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace quire
