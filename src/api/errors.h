// Any exception of a request, as HTTP and the wire formats report it.
#pragma once

#include <exception>
#include <string_view>

#include "base/json.h"
#include "serving/errors.h"

namespace quire::api {

int status_of(const std::exception& error);

// OpenAI's {"error": {...}}, or Anthropic's if `path` is one of theirs.
Json body_of(const std::exception& error, std::string_view path = {});

serving::StatusError unknown_path(std::string_view path);

}  // namespace quire::api
