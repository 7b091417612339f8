// Writes the replies of Anthropic's /v1/messages.
#pragma once

#include <memory>

#include "api/openai_format.h"

namespace quire::api {

std::unique_ptr<Format> anthropic_format(const Field& body, const Job& job, const Author& author);

}  // namespace quire::api
