#include "server/routes.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/json.h"
#include "server/openapi.h"
#include "server/page.h"

namespace quire::server {
namespace {

using api::Json;
using api::Service;
using api::StatusError;
using namespace std::chrono_literals;

constexpr auto kHangUpCheck = 500ms;  // How often a request that has no news looks at its socket.
constexpr auto kDrainTimeout = 5s;    // For open requests to hear why they end.

std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

HttpResponse json_response(const Json& body) {
  return {.content_type = "application/json", .body = to_text(body)};
}

void log_if_ours(const std::exception& error) {
  if (api::status_of(error) == 500) spdlog::error("A request failed: {}", error.what());
}

HttpResponse error_response(const std::exception& error, const HttpRequest& request, Headers headers = {}) {
  log_if_ours(error);
  HttpResponse response = json_response(api::body_of(error, request.path));
  response.status = api::status_of(error);
  response.headers = std::move(headers);
  return response;
}

HttpResponse wrong_key(const HttpRequest& request) {
  const StatusError error(
      401, "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'.", "",
      "invalid_api_key");
  return error_response(error, request, {{"WWW-Authenticate", "Bearer"}});
}

HttpResponse wrong_method(const HttpRequest& request, const char* method) {
  const StatusError error(405, fmt::format("The path {:.200} takes {} requests only.", request.path, method));
  return error_response(error, request, {{"Allow", method}});
}

StatusError too_large() {
  return {413, fmt::format("The body is over the limit of {} MiB.", kMaxBodyBytes >> 20)};
}

StatusError shutting_down() { return {503, "The server is shutting down."}; }

Json parse_body(std::string_view body) {
  try {
    return parse_json_object<Json>(body);
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("", fmt::format("Bad request body: {}.", error.what()));
  }
}

// All the events that are ready, so that they go in one write.
StreamPiece next_events(api::Reply& reply, bool stopping) {
  StreamPiece piece{.bytes = {}, .is_last = true};
  std::string& events = piece.bytes;
  const auto add = [&](const Json& chunk) {
    if (reply.names_events()) events.append("event: ").append(chunk.at("type").get<std::string>()) += '\n';
    events.append("data: ").append(to_text(chunk)).append("\n\n");
  };
  try {
    if (stopping) throw shutting_down();
    for (const Json& chunk : reply.next(kHangUpCheck)) add(chunk);
    piece.is_last = reply.done();
  } catch (const std::exception& error) {
    log_if_ours(error);
    add(reply.error_chunk(error));
  }
  if (piece.is_last && !reply.names_events()) events += "data: [DONE]\n\n";
  return piece;
}

HttpResponse for_page(HttpResponse response) {
  response.headers.assign(kPageHeaders.begin(), kPageHeaders.end());
  return response;
}

constexpr std::string_view kModelPathPrefix = "/v1/models/";
constexpr std::string_view kModelPath = "/v1/models/{model}";

HttpResponse health(const Service& service, std::string_view) {
  if (service.engine().stats().failed) throw StatusError(503, "The engine has failed: see the log.");
  return {};
}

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

struct GetRoute {
  std::string_view path;
  HttpResponse (*answer)(const Service& service, std::string_view path);
  bool needs_key = true;
};

constexpr GetRoute kPageFileRoute = {"/", page_file, false};

constexpr std::array kGetRoutes = {
    GetRoute{"/health", health, false},   GetRoute{"/metrics", metrics, false}, GetRoute{"/version", version},
    GetRoute{"/openapi.json", openapi},   GetRoute{"/v1/models", models},       GetRoute{kModelPath, model},
    GetRoute{kPageStatePath, page_state},
};

const GetRoute* find_get_route(std::string_view path) {
  if (find_page_file(path)) return &kPageFileRoute;
  if (path.starts_with(kModelPathPrefix)) path = kModelPath;
  const auto* route = std::ranges::find(kGetRoutes, path, &GetRoute::path);
  return route == kGetRoutes.end() ? nullptr : route;
}

}  // namespace

Routes::Routes(Service& service, const ServerOptions& options)
    : service_(&service), keys_(options.api_keys), cors_(options.cors) {}

std::optional<HttpResponse> Routes::answer_head(const HttpRequest& request, std::size_t body_bytes) const {
  try {
    return route(request, body_bytes);
  } catch (const std::exception& error) {
    return error_response(error, request);
  }
}

HttpResponse Routes::post(const HttpRequest& request) const {
  try {
    return run(request);
  } catch (const std::exception& error) {
    return error_response(error, request);
  }
}

std::optional<HttpResponse> Routes::route(const HttpRequest& request, std::size_t body_bytes) const {
  if (is_preflight(cors_, request)) return answer_preflight(cors_, request);
  const GetRoute* get = find_get_route(request.path);
  if ((!get || get->needs_key) && !keys_.admit(request)) return wrong_key(request);
  if (get) {
    if (request.method != "GET" && request.method != "HEAD") return wrong_method(request, "GET");
    return get->answer(*service_, request.path);
  }
  if (std::ranges::count(post_paths_, request.path) == 0) throw api::unknown_path(request.path);
  if (request.method != "POST") return wrong_method(request, "POST");
  if (body_bytes > kMaxBodyBytes) throw too_large();
  return std::nullopt;
}

HttpResponse Routes::run(const HttpRequest& request) const {
  const std::shared_ptr<const void> open = open_requests_;
  const auto check_wanted = [&] {
    if (stopping_) throw shutting_down();
    if (request.hung_up()) throw StatusError(499, "The client hung up.");
  };
  const std::shared_ptr<api::Reply> reply =
      service_->post(request.path, parse_body(request.body), check_wanted);
  if (reply->streamed()) {
    // Without the second header, nginx holds the events back.
    return {.headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
            .content_type = "text/event-stream",
            .stream = [this, open, reply] { return next_events(*reply, stopping_); }};
  }
  HttpResponse response;
  while (!reply->done()) {
    if (stopping_) throw shutting_down();
    for (const Json& body : reply->next(kHangUpCheck)) response = json_response(body);
    if (!reply->done() && request.hung_up()) throw StatusError(499, "The client hung up.");
  }
  return response;
}

std::vector<std::string_view> Routes::get_paths() {
  std::vector<std::string_view> paths(kGetRoutes.size());
  std::ranges::transform(kGetRoutes, paths.begin(), &GetRoute::path);
  return paths;
}

void Routes::drain() const {
  const auto deadline = std::chrono::steady_clock::now() + kDrainTimeout;
  while (open_requests_.use_count() > 1 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(10ms);
  }
}

HttpResponse unreadable(const HttpRequest& request, int status, std::string_view phrase) {
  if (status == 413) return error_response(too_large(), request);
  return error_response(StatusError(status, fmt::format("The HTTP request could not be read: {}.", phrase)),
                        request);
}

}  // namespace quire::server
