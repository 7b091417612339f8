#pragma once

#include <chrono>
#include <optional>

namespace quire::server {

// Catches SIGINT and SIGTERM while it lives. There can be one at a time.
class StopSignal {
 public:
  // Until listen(), a signal ends the process with status 0. A default action would not do, since the first
  // process of a container ignores those.
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  static void listen();

  // The next signal's number, if one comes in time.
  static std::optional<int> wait_for(std::chrono::milliseconds timeout);
};

}  // namespace quire::server
