// Reads OpenAI's and vLLM's requests. Types and the API's limits are checked here, ranges by the engine.
#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/prompter.h"

namespace quire::api {

// Reads what does not depend on the route: sampling, n, the limits on length, stops, cache_salt and stream.
Job read_job(const Field& body, const SamplingParams& defaults);

std::vector<std::string> read_stops(const Field& field);

Job read_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults);
Job read_chat_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults);

// Throws if a field asks for something that would change the output, and that Quire does not do.
void refuse_unsupported(const Field& body);

}  // namespace quire::api
