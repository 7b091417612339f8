// What one request may cost. Each limit here is on a product of values that are within their own.
#pragma once

#include "api/job.h"

namespace quire::api {

// Throws InvalidRequest, in the caller's field names, if the engine would refuse the job or it is too large.
void check_job(const Job& job, const EngineInfo& engine);

// What is held in memory of one reply. How long its choices get shows only as they are made.
class ReplySize {
 public:
  // Throws InvalidRequest once the reply is over a limit.
  void add(const Delta& delta);

 private:
  std::size_t text_bytes_ = 0;
  std::size_t logprobs_ = 0;
};

}  // namespace quire::api
