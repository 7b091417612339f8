#pragma once

#include <chrono>
#include <optional>

namespace quire {

// From now on, SIGINT and SIGTERM end the process with status 0. Their default action would not do, since the
// first process of a container ignores those.
void exit_at_stop_signal();

// Catches SIGINT and SIGTERM while it lives. There can be one at a time.
class StopSignal {
 public:
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  // The next signal's number, if one comes in time.
  static std::optional<int> wait_for(std::chrono::milliseconds timeout);
};

}  // namespace quire
