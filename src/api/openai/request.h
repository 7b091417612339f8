// Reads the requests of OpenAI's /v1/completions and /v1/chat/completions, with vLLM's extensions.
#pragma once

#include "api/common_fields.h"
#include "api/openai/reply.h"

namespace quire::api::openai {

WireRequest<ReplyOptions> read_completion(const Field& body, const SamplingParams& defaults);
WireRequest<ReplyOptions> read_chat_completion(const Field& body, const SamplingParams& defaults);

// vLLM's /tokenize, which takes the prompt of either.
serving::Input read_tokenize(const Field& body);

}  // namespace quire::api::openai
