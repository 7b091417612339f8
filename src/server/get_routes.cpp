#include "server/get_routes.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "api/endpoints.h"
#include "api/errors.h"
#include "server/json_response.h"
#include "server/openapi.h"
#include "server/page.h"
#include "server/page_state.h"

namespace quire::server {
namespace {

using serving::ServedModel;
using serving::Service;

HttpResponse for_page(HttpResponse response) {
  response.headers.assign(kPageHeaders.begin(), kPageHeaders.end());
  return response;
}

constexpr std::string_view kModelPathPrefix = "/v1/models/";
constexpr std::string_view kModelPath = "/v1/models/{model}";

// Routes has already seen to it that the engines are well.
HttpResponse health(Service&, std::string_view) { return {}; }

HttpResponse metrics(Service& service, std::string_view) {
  std::vector<serving::Metrics::Reading> readings;
  for (const ServedModel& served : service.models())
    readings.push_back({&served.metrics, served.engine.stats(), served.adapters().slots(),
                        served.engine.adapter_use(), served.engine.drafts_by_accepted_tokens()});
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = serving::Metrics::text(readings)};
}

HttpResponse version(Service&, std::string_view) { return json_response({{"version", QUIRE_VERSION}}); }

HttpResponse openapi(Service&, std::string_view) {
  return {.content_type = "application/json", .body = std::string(openapi_document())};
}

HttpResponse models(Service& service, std::string_view) {
  Json cards = Json::array();
  for (const ServedModel& served : service.models()) {
    for (const std::string& name : served.all_names()) cards.push_back(api::model_card(served, name));
  }
  return json_response({{"object", "list"}, {"data", std::move(cards)}});
}

HttpResponse model(Service& service, std::string_view path) {
  const std::string_view name = path.substr(kModelPathPrefix.size());
  return json_response(api::model_card(service.model(name), name));
}

HttpResponse live_view(Service& service, std::string_view) {
  return for_page(json_response(page_state(service)));
}

HttpResponse page_file(Service&, std::string_view path) {
  const std::optional<PageFile> file = find_page_file(path);
  if (!file) throw api::unknown_path(path);
  return for_page({.content_type = file->content_type, .body = std::string(file->bytes)});
}

constexpr GetRoute kPageFileRoute = {"/", page_file, false};

constexpr std::array kGetRoutes = {
    GetRoute{kHealthPath, health, false}, GetRoute{"/metrics", metrics, false}, GetRoute{"/version", version},
    GetRoute{"/openapi.json", openapi},   GetRoute{"/v1/models", models},       GetRoute{kModelPath, model},
    GetRoute{kPageStatePath, live_view},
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
