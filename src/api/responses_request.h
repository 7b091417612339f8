// Reads the requests of OpenAI's /v1/responses.
#pragma once

#include "api/job.h"
#include "api/prompter.h"
#include "api/request_body.h"

namespace quire::api {

Job read_response(const Field& body, const Prompter& prompter, const SamplingParams& defaults);

}  // namespace quire::api
