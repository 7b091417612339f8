#pragma once

#include <vector>

#include "api/job.h"
#include "api/service.h"

namespace quire::api {

// How one API writes the answer to one request: either as a stream or whole.
class Format {
 public:
  virtual ~Format() = default;

  virtual void add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) = 0;
  virtual void add_last_chunks(const Usage& usage, std::vector<Json>& chunks) = 0;

  // Each Delta is all of a choice, and they are in order.
  virtual Json whole(const std::vector<Delta>& choices, const Usage& usage) = 0;

  // As in Reply.
  virtual bool names_events() const = 0;
  virtual Json error_chunk(const std::exception& error) = 0;
};

}  // namespace quire::api
