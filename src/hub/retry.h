// Which failures of a request are worth another try, and when. The figures are huggingface_hub's.
#pragma once

#include <chrono>
#include <ctime>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace quire {

struct TransientError : std::runtime_error {
  explicit TransientError(const std::string& message, std::optional<std::chrono::seconds> wait = {})
      : std::runtime_error(message), asked_wait(wait) {}

  std::optional<std::chrono::seconds> asked_wait;  // By the server.
};

bool is_transient_status(int status);

// From the values of a response's headers Retry-After and RateLimit, which may be empty or malformed.
std::optional<std::chrono::seconds> wait_asked_for(int status, const std::string& retry_after,
                                                   std::string_view rate_limit, std::time_t now);

// The waits between the tries of one request.
class Backoff {
 public:
  static constexpr int kRetries = 5;
  static constexpr std::chrono::seconds kLongestWait{600};  // The hub counts requests in windows of 300 s.

  // The wait after this failure. Throws it instead if the tries are used up, or the server asks for too long.
  std::chrono::seconds after(const TransientError& error);

 private:
  int retries_ = 0;
};

}  // namespace quire
