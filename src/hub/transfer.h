// One HTTP request, by libcurl. It follows no redirect and is not repeated.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/curl_handle.h"
#include "hub/retry.h"

namespace quire {

// Takes a piece of a file, and the offset where it belongs.
using PieceSink = std::function<void(std::int64_t, std::string_view)>;

// No connection came about: the name is unknown, or nothing listens there.
struct UnreachableError : TransientError {
  using TransientError::TransientError;
};

struct TransferOptions {
  std::string token;  // May be empty.
  long stalled_seconds = 0;
  std::stop_token stop;
};

class Transfer {
 public:
  Transfer(std::string url, TransferOptions options);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  // These return for any HTTP status. Only the body of a success goes to `sink`, whose exception ends the
  // transfer and is passed on.
  void head();
  void get(std::int64_t first_byte, const PieceSink& sink);

  const std::string& url() const { return url_; }
  int status() const { return handle_.status(); }
  std::string header(const char* name) const;  // Empty if the response has none of that name.
  std::string redirect_url() const;            // Absolute, or empty.
  const std::string& error_body() const { return error_body_; }  // Its start.

 private:
  void perform();
  static std::size_t receive(const char* data, std::size_t, std::size_t bytes, void* self);
  static int is_stopped(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t);

  CurlHandle handle_;
  std::string url_;
  TransferOptions options_;
  PieceSink sink_;
  std::int64_t first_byte_ = 0;
  std::int64_t received_bytes_ = 0;
  std::string error_body_;
  std::exception_ptr sink_error_;
};

}  // namespace quire
