// A second process of this program, for work that cannot be interrupted and so may have to be killed.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quire {

// One end of a socket that carries whole messages. It owns the descriptor.
class Link {
 public:
  explicit Link(int socket) : socket_(socket) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  void send(std::string_view message) const;   // Lost if the other end is closed.
  std::optional<std::string> receive() const;  // Empty if the other end is closed.

  // Waits up to `timeout` for a message to begin, or for the other end to close.
  bool has_news(std::chrono::milliseconds timeout) const;

 private:
  int socket_;
};

// Destroying it kills the process.
class ChildProcess {
 public:
  // Runs this program again, with `name` as argv[0] and no other argument.
  explicit ChildProcess(std::string name);
  ~ChildProcess();

  const Link& link() const { return *link_; }
  std::chrono::nanoseconds cpu_time() const;  // Of all its threads.
  std::int64_t resident_bytes() const;

  // Once it has closed the link: whether it crashed, rather than exited or was killed.
  bool has_crashed() const;

 private:
  pid_t pid_ = 0;
  std::optional<Link> link_;
};

// In the child: the other end of ChildProcess::link(). To be called once: from then on, the process ends
// when its parent does.
const Link& link_to_parent();

}  // namespace quire
