// What the routes need of HTTP. They do not see httplib, whose header takes long to compile.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quire::server {

using Headers = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::size_t kMaxBodyBytes = std::size_t{32} << 20;
inline constexpr std::size_t kMaxHeadBytes = 32 << 10;  // The request line and all headers.

// What `header` gives for a value that a client has sent: httplib undoes percent escapes.
std::string as_received(const std::string& value);

struct HttpRequest {
  std::string_view method;
  std::string_view path;
  std::function<std::string(const char* name)> header;  // Empty if it is absent.
  std::function<Headers()> query = nullptr;             // Its names and values, decoded.
  // Hands over the body piece by piece. False if it is cut short or too long, or if `take` returns false.
  std::function<bool(const std::function<bool(std::string_view)>& take)> read_body = nullptr;
  std::function<bool()> hung_up = nullptr;
};

// What a stream has to send now, which may be nothing.
struct StreamPiece {
  std::string bytes;
  bool is_last = false;
};

struct HttpResponse {
  int status = 200;
  Headers headers;
  std::string content_type;  // Empty if there is no body.
  std::string body;
  std::function<StreamPiece()> stream = nullptr;  // In place of `body`. A call waits a short time at most.
};

}  // namespace quire::server
