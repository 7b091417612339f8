// Reads the requests of vLLM's /inference/v1/generate, which takes token ids and gives token ids.
#pragma once

#include "api/common_fields.h"
#include "api/tokens/reply.h"

namespace quire::api::tokens {

// As in vLLM, the model's sampling defaults do not apply here.
WireRequest<ReplyOptions> read_request(const Field& body, const SamplingParams& defaults);

}  // namespace quire::api::tokens
