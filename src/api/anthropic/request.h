// Reads the requests of Anthropic's /v1/messages and /v1/messages/count_tokens.
#pragma once

#include "api/anthropic/reply.h"
#include "api/common_fields.h"

namespace quire::api::anthropic {

WireRequest<ReplyOptions> read_request(const Field& body, const SamplingParams& defaults);
serving::Input read_count_tokens(const Field& body);

}  // namespace quire::api::anthropic
