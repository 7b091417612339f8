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

// Hears of a request while its caller may be busy, as with a client that does not read. The calls come from
// any thread, one at a time, and must not wait. It outlives the Generation.
class Generation::Watcher {
 public:
  // Whether the updates that next() has yet to return may take so much memory. If not, they are dropped, the
  // work ends, and next() throws.
  virtual bool may_leave_unread(std::size_t bytes) = 0;

  // The engine has no more work for the request.
  virtual void generation_ended() = 0;

 protected:
  ~Watcher() = default;
};

// About what an update takes while it waits in a container.
std::size_t memory_bytes(const Update& update);

// Carries one request's updates from the engine's thread to the caller's, and cancellations back. The
// engine never waits for the caller: what is not read piles up here, for as long as the watcher allows.
struct Generation::Channel {
  using Flag = std::shared_ptr<std::atomic<bool>>;

  Channel(int choices, Flag flag) : closed(choices), open_choices(choices), cancellations(std::move(flag)) {}

  // Moves `news` in. It is for the sender to notify `changed`.
  void send(std::span<Update> news);
  void fail(const std::string& cause);
  void end();

  // Under `mutex`.
  void tell_watcher();

  void ask_engine_to_look();

  // Returns whether the choice was open.
  bool close(int choice);

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Update> updates;
  std::optional<std::string> error;  // Not an exception_ptr, whose count ThreadSanitizer cannot see.
  Watcher* watcher = nullptr;
  std::size_t unread_bytes = 0;
  bool has_ended = false;

  // Written by the caller alone. A choice is closed when it is cancelled or its end has been read.
  std::vector<std::atomic<bool>> closed;
  int open_choices;

  std::atomic<bool> overflowed = false;  // The watcher has said no, which cancels all choices.
  // Both are raised after a cancellation, so that the engine looks only then, and only at this request.
  std::atomic<bool> has_cancellations = false;
  Flag cancellations;
};

}  // namespace quire
