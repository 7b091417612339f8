#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "quire/engine.h"

namespace quire {

struct Channel;

// Follows a request while its caller may be busy, as with a client that does not read. The calls come from
// any thread, one at a time, and must not block.
class RequestWatcher {
 public:
  // Whether the updates that next() has yet to return may take so much memory. If not, they are dropped, the
  // request is cancelled, and next() throws.
  virtual bool may_leave_unread(std::size_t bytes) = 0;

  // The engine has no more work for the request.
  virtual void generation_ended() = 0;

 protected:
  ~RequestWatcher() = default;
};

// About what an update takes while it waits in a container.
std::size_t memory_bytes(const Update& update);

// The caller's end of a request's channel. The public Generation wraps one, and documents its functions.
class RequestHandle {
 public:
  explicit RequestHandle(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}
  RequestHandle(RequestHandle&&) noexcept = default;
  ~RequestHandle();

  std::vector<Update> next(std::chrono::milliseconds timeout);
  void cancel(int choice);
  bool done() const;

  // Once next() has returned an update. If the weights have changed under the request, it is FIRST+LAST.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  std::shared_ptr<Channel> channel_;
  std::string fingerprint_;
};

}  // namespace quire
