#include "server/get_routes.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "server/json_response.h"
#include "server/openapi.h"
#include "server/page.h"

namespace quire::server {
namespace {

using api::Json;
using api::Service;

HttpResponse for_page(HttpResponse response) {
  response.headers.assign(kPageHeaders.begin(), kPageHeaders.end());
  return response;
}

constexpr std::string_view kModelPathPrefix = "/v1/models/";
constexpr std::string_view kModelPath = "/v1/models/{model}";

// Routes has already seen to it that the engine is well.
HttpResponse health(const Service&, std::string_view) { return {}; }

HttpResponse metrics(const Service& service, std::string_view) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = service.metrics()};
}

HttpResponse version(const Service&, std::string_view) { return json_response({{"version", QUIRE_VERSION}}); }

HttpResponse openapi(const Service&, std::string_view) {
  return {.content_type = "application/json", .body = std::string(openapi_document())};
}

HttpResponse models(const Service& service, std::string_view) {
  Json cards = Json::array();
  for (const std::string& name : service.model_names()) cards.push_back(service.model_card(name));
  return json_response({{"object", "list"}, {"data", std::move(cards)}});
}

HttpResponse model(const Service& service, std::string_view path) {
  return json_response(service.model_card(path.substr(kModelPathPrefix.size())));
}

HttpResponse page_state(const Service& service, std::string_view) {
  return for_page(json_response(service.page_state()));
}

HttpResponse page_file(const Service&, std::string_view path) {
  const std::optional<PageFile> file = find_page_file(path);
  if (!file) throw api::unknown_path(path);
  return for_page({.content_type = file->content_type, .body = std::string(file->bytes)});
}

constexpr GetRoute kPageFileRoute = {"/", page_file, false};

constexpr std::array kGetRoutes = {
    GetRoute{kHealthPath, health, false}, GetRoute{"/metrics", metrics, false}, GetRoute{"/version", version},
    GetRoute{"/openapi.json", openapi},   GetRoute{"/v1/models", models},       GetRoute{kModelPath, model},
    GetRoute{kPageStatePath, page_state},
};

}  // namespace

const GetRoute* find_get_route(std::string_view path) {
  if (find_page_file(path)) return &kPageFileRoute;
  if (path.starts_with(kModelPathPrefix)) path = kModelPath;
  const auto* route = std::ranges::find(kGetRoutes, path, &GetRoute::path);
  return route == kGetRoutes.end() ? nullptr : route;
}

std::vector<std::string_view> get_paths() {
  std::vector<std::string_view> paths(kGetRoutes.size());
  std::ranges::transform(kGetRoutes, paths.begin(), &GetRoute::path);
  return paths;
}

}  // namespace quire::server
