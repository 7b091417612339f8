// Reads the requests of OpenAI's /v1/responses.
#pragma once

#include "api/common_fields.h"
#include "api/responses/reply.h"

namespace quire::api::responses {

WireRequest<ReplyOptions> read_request(const Field& body, const SamplingParams& defaults,
                                       const serving::Origin& origin);

}  // namespace quire::api::responses
