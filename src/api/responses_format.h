// Writes the replies of OpenAI's /v1/responses.
#pragma once

#include <memory>

#include "api/openai_format.h"

namespace quire::api {

std::unique_ptr<Format> responses_format(const Field& body, const Job& job, const Author& author);

}  // namespace quire::api
