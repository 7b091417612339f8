// Reads the requests of Anthropic's /v1/messages.
#pragma once

#include "api/conversation.h"
#include "api/prompter.h"

namespace quire::api {

// All that /v1/messages/count_tokens reads.
Conversation read_anthropic_conversation(const Field& body);

Job read_anthropic_message(const Field& body, const Prompter& prompter, const SamplingParams& defaults);

}  // namespace quire::api
