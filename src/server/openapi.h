#pragma once

#include <string_view>

namespace quire::server {

// openapi.json, with the program's version filled in.
std::string_view openapi_document();

}  // namespace quire::server
