#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/request_handle.h"
#include "quire/engine.h"

namespace quire {

// Carries one request's updates from the engine's thread to the caller's, and cancellations back. The
// engine never waits for the caller: what is not read piles up here, for as long as the watcher allows.
struct Channel {
  using Flag = std::shared_ptr<std::atomic<bool>>;

  Channel(int choices, Flag flag, RequestWatcher* first_watcher)
      : watcher(first_watcher), closed(choices), open_choices(choices), cancellations(std::move(flag)) {}

  // Moves `news` in. It is for the sender to notify `changed`.
  void send(std::span<Update> news);
  void fail(const std::string& cause, const char* field = nullptr);
  void end();

  // Of the weights that the request runs with from now on.
  void add_fingerprint(const std::string& latest);

  // Under `mutex`.
  void tell_watcher();

  void ask_engine_to_look();

  // Returns whether the choice was open.
  bool close(int choice);

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Update> updates;
  std::optional<std::string> error;      // Not an exception_ptr, whose count ThreadSanitizer cannot see.
  const char* field_at_fault = nullptr;  // If it is set, the error is an InvalidRequest.
  RequestWatcher* watcher;               // Null if there is none, or once the handle is gone.
  std::size_t unread_bytes = 0;
  std::string fingerprint;

  // Written by the caller alone. A choice is closed when it is cancelled or its end has been read.
  std::vector<std::atomic<bool>> closed;
  int open_choices;

  std::atomic<bool> overflowed = false;  // The watcher has said no, which cancels all choices.
  // Both are raised after a cancellation, so that the engine looks only then, and only at this request.
  std::atomic<bool> has_cancellations = false;
  Flag cancellations;
};

}  // namespace quire
