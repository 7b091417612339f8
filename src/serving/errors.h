// A request is refused with an InvalidRequest, which names the field at fault.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "quire/engine.h"

namespace quire {
struct BadValue;
}

namespace quire::serving {

// A refusal whose HTTP status is not InvalidRequest's 400.
class StatusError : public InvalidRequest {
 public:
  StatusError(int status, const std::string& message, std::string field = {}, std::string code = {})
      : InvalidRequest(std::move(field), message, std::move(code)), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

// For a reply whose format cannot say that it has ended with kAbort.
inline StatusError aborted() {
  return {503, "The server was paused or put to sleep, which has aborted the request.", "", "aborted"};
}

// The wording for requests: throws an InvalidRequest such as "'stream' must be true or false, not 1."
[[noreturn]] void refuse_request(const BadValue& bad);

// For a limit that no single field shows. `what` starts the message, as in "The number of tokens".
void check_total(const std::string& field, std::string_view what, std::size_t total, std::size_t limit);

}  // namespace quire::serving
