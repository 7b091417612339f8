#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "quire/engine.h"

namespace quire {

// Carries one request's updates from the engine's thread to the caller's, and cancellations back. The
// engine never waits for the caller: what is not read piles up here, bounded by the request's length.
struct Generation::Channel {
  using Flag = std::shared_ptr<std::atomic<bool>>;

  Channel(int choices, Flag flag) : closed(choices), open_choices(choices), cancellations(std::move(flag)) {}

  // Moves `news` in. It is for the sender to notify `changed`.
  void send(std::span<Update> news);
  void fail(const std::string& cause);

  // Returns whether the choice was open.
  bool close(int choice);

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Update> updates;
  std::optional<std::string> error;  // Not an exception_ptr, whose count ThreadSanitizer cannot see.

  // Written by the caller alone. A choice is closed when it is cancelled or its end has been read.
  std::vector<std::atomic<bool>> closed;
  int open_choices;
  Flag cancellations;  // The engine's. Raised after a cancellation, so that it need not look in every step.
};

}  // namespace quire
