// Reads OpenAI's and vLLM's requests. Types and the API's limits are checked here, ranges by the engine.
#pragma once

#include "api/job.h"
#include "api/prompter.h"
#include "api/request_body.h"

namespace quire::api {

// Reads what does not depend on the route: sampling, n, the limits on length, stops, cache_salt and stream.
Job read_job(const Field& body, const SamplingParams& defaults);

// For the APIs whose replies have room for one answer.
void refuse_several_choices(const Field& body);

// Whether `body` says how long an answer may be, in any spelling.
bool limits_length(const Field& body);

Job read_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults);
Job read_chat_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults);

}  // namespace quire::api
