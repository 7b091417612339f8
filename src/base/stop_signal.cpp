#include "base/stop_signal.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <initializer_list>

namespace quire {
namespace {

// Posting to a POSIX semaphore is one of the few things that a signal handler may do.
sem_t stop_requests;
std::atomic<int> last_number;

void handle_with(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

}  // namespace

void exit_at_stop_signal() {
  handle_with([](int) { _exit(0); });
}

StopSignal::StopSignal() {
  sem_init(&stop_requests, 0, 0);
  handle_with([](int number) {
    last_number = number;
    sem_post(&stop_requests);
  });
}

StopSignal::~StopSignal() {
  handle_with(SIG_DFL);
  sem_destroy(&stop_requests);
}

std::optional<int> StopSignal::wait_for(std::chrono::milliseconds timeout) {
  const std::chrono::nanoseconds end = (std::chrono::steady_clock::now() + timeout).time_since_epoch();
  const timespec deadline{.tv_sec = end.count() / std::nano::den, .tv_nsec = end.count() % std::nano::den};
  while (sem_clockwait(&stop_requests, CLOCK_MONOTONIC, &deadline) != 0) {
    if (errno != EINTR) return std::nullopt;
  }
  return last_number;
}

}  // namespace quire
