// The routes that take GET.
#pragma once

#include <vector>

#include "server/http.h"
#include "serving/service.h"

namespace quire::server {

inline constexpr std::string_view kHealthPath = "/health";

struct GetRoute {
  std::string_view path;
  HttpResponse (*answer)(serving::Service& service, std::string_view path);
  bool needs_key = true;
};

// Null if there is none.
const GetRoute* find_get_route(std::string_view path);

// All but the page's files. "{model}" is any name.
std::vector<std::string_view> get_paths();

}  // namespace quire::server
