#pragma once

#include <nlohmann/json.hpp>

#include "api/service.h"
#include "server/http.h"

namespace quire::server {

inline std::string to_text(const api::Json& json) {
  return json.dump(-1, ' ', false, api::Json::error_handler_t::replace);
}

inline HttpResponse json_response(const api::Json& body) {
  return {.content_type = "application/json", .body = to_text(body)};
}

}  // namespace quire::server
