#pragma once

#include <chrono>
#include <exception>
#include <string>
#include <vector>

#include "api/endpoints.h"
#include "server/http.h"

namespace quire::server {

// Clients and proxies give up on a stream after half a minute or more of silence, and a queue, a long prompt
// or hidden reasoning can take far longer.
inline constexpr std::chrono::seconds kKeepAliveInterval{10};

// Writes a reply's chunks as server-sent events.
class EventWriter {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // `reply` must outlive this.
  EventWriter(api::Reply& reply, TimePoint now) : reply_(&reply), last_write_(now) {}

  // With no chunks, it is empty until a keep-alive is due.
  StreamPiece write(const std::vector<Json>& chunks, TimePoint now);

  StreamPiece fail(const std::exception& error);

 private:
  StreamPiece piece_of(const std::vector<Json>& chunks, bool is_last) const;

  api::Reply* reply_;
  TimePoint last_write_;
};

}  // namespace quire::server
