// Writes the replies of OpenAI's /v1/completions and /v1/chat/completions.
#pragma once

#include <memory>

#include "api/reply_writer.h"

namespace quire::api::openai {

struct ReplyOptions {
  bool stream = false;
  bool with_logprobs = false;
  bool with_reasoning = true;
  bool usage_at_end = false;  // Of a stream.
  bool usage_throughout = false;
};

std::unique_ptr<ReplyWriter> completion_writer(ReplyOptions options, ReplyHeader header);
std::unique_ptr<ReplyWriter> chat_writer(ReplyOptions options, ReplyHeader header);

// {"token", "logprob", "bytes", "top_logprobs"}
Json logprob_json(const Tokenizer& tokenizer, const ScoredToken& token);

}  // namespace quire::api::openai
