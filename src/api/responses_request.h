// Reads the requests of OpenAI's /v1/responses.
#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/prompter.h"

namespace quire::api {

Job read_response(const Field& body, const Prompter& prompter, const SamplingParams& defaults);

}  // namespace quire::api
