// Writes the replies of OpenAI's /v1/completions and /v1/chat/completions.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "api/reply_writer.h"

namespace quire::api::openai {

struct ReplyOptions {
  bool stream = false;
  bool with_logprobs = false;
  bool with_reasoning = true;
  bool usage_at_end = false;  // Of a stream.
  bool usage_throughout = false;
  bool with_ids = false;
  bool with_prompt_logprobs = false;
  std::optional<bool> names_tokens_by_id;
  std::set<std::string> custom_tools;
};

std::unique_ptr<ReplyWriter> completion_writer(ReplyOptions options, ReplyHeader header);
std::unique_ptr<ReplyWriter> chat_writer(ReplyOptions options, ReplyHeader header);

Json usage_json(const Usage& usage);

}  // namespace quire::api::openai
