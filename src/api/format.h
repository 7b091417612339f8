#pragma once

#include <vector>

#include "api/job.h"
#include "api/service.h"

namespace quire::api {

// The memory that a reply takes at its peak, as JSON and as text together.
struct ReplyCosts {
  std::size_t fixed_bytes = 0;
  std::size_t per_text_byte = 4;
  std::size_t per_logprob = 512;
  bool stream_keeps_all = false;  // Otherwise a stream holds only the chunks that it is sending.
};

// How one API writes the answer to one request: either as a stream or whole.
class Format {
 public:
  virtual ~Format() = default;

  virtual void add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) = 0;
  virtual void add_last_chunks(const Usage& usage, std::vector<Json>& chunks) = 0;

  // Each Delta is all of a choice, and they are in order.
  virtual Json whole(const std::vector<Delta>& choices, const Usage& usage) = 0;

  virtual ReplyCosts costs() const { return {}; }

  // As in Reply.
  virtual bool names_events() const = 0;
  virtual Json error_chunk(const std::exception& error) = 0;
};

}  // namespace quire::api
