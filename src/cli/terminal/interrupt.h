// Ctrl-C as the end of an answer.
#pragma once

#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>

namespace quire::cli {

inline constexpr std::chrono::milliseconds kInterruptLatency(50);

struct Interrupted : std::exception {};

// While one exists, SIGINT makes check() throw instead of ending the program.
class InterruptGuard {
 public:
  InterruptGuard() : previous_(std::signal(SIGINT, [](int) { interrupted = true; })) {}
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard() {
    std::signal(SIGINT, previous_);
    interrupted = false;
  }

  static void check() {
    if (interrupted) throw Interrupted();
  }

 private:
  static inline std::atomic<bool> interrupted = false;
  void (*previous_)(int);
};

}  // namespace quire::cli
