#include "server/event_writer.h"

#include <nlohmann/json.hpp>

namespace quire::server {

StreamPiece EventWriter::write(const std::vector<Json>& chunks, TimePoint now) {
  const bool is_silent = chunks.empty() && !reply_->done();
  if (is_silent && now - last_write_ < kKeepAliveInterval) return {};
  last_write_ = now;
  if (!is_silent) return piece_of(chunks, reply_->done());
  const std::vector<Json> keep_alive = reply_->keep_alive();
  return keep_alive.empty() ? StreamPiece{": keep-alive\n\n"} : piece_of(keep_alive, /*is_last=*/false);
}

StreamPiece EventWriter::fail(const std::exception& error) {
  return piece_of(std::vector(1, reply_->error_chunk(error)), /*is_last=*/true);
}

StreamPiece EventWriter::piece_of(const std::vector<Json>& chunks, bool is_last) const {
  std::string events;
  for (const Json& chunk : chunks) {
    if (reply_->names_events()) events.append("event: ").append(chunk.at("type").get<std::string>()) += '\n';
    events.append("data: ").append(to_text(chunk)).append("\n\n");
  }
  if (is_last && !reply_->names_events()) events += "data: [DONE]\n\n";
  return {std::move(events), is_last};
}

}  // namespace quire::server
