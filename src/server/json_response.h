#pragma once

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "server/http.h"

namespace quire::server {

inline HttpResponse json_response(const Json& body) {
  return {.content_type = "application/json", .body = to_text(body)};
}

}  // namespace quire::server
