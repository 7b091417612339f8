// Writes the replies of vLLM's /inference/v1/generate.
#pragma once

#include <memory>
#include <string>

#include "api/reply_writer.h"

namespace quire::api::tokens {

struct ReplyOptions {
  std::string request_id;  // The caller's own, if it is not empty.
  bool with_logprobs = false;
  bool with_text = false;
  bool usage_at_end = false;  // Of a stream.
  bool usage_throughout = false;
};

std::unique_ptr<ReplyWriter> tokens_writer(ReplyOptions options, ReplyHeader header);

}  // namespace quire::api::tokens
