// Reads OpenAI's and vLLM's requests. Types and the API's limits are checked here, ranges by the engine.
#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/prompter.h"

namespace quire::api {

Job read_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults);
Job read_chat_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults);

// Throws if a field asks for something that would change the output, and that Quire does not do.
void refuse_unsupported(const Field& body);

}  // namespace quire::api
