// Writes the replies of Anthropic's /v1/messages.
#pragma once

#include <memory>

#include "api/reply_writer.h"

namespace quire::api::anthropic {

struct ReplyOptions {
  int max_tokens = 0;  // An output that is cut off sooner has met the end of the context.
  bool hides_thinking = false;
};

std::unique_ptr<ReplyWriter> message_writer(ReplyOptions options, ReplyHeader header);

}  // namespace quire::api::anthropic
