#include "server/routes.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "api/errors.h"
#include "api/responses/reply.h"
#include "base/json.h"
#include "server/capacity.h"
#include "server/get_routes.h"
#include "server/hosts.h"
#include "server/json_response.h"
#include "server/page.h"
#include "serving/service.h"

namespace quire::server {
namespace {

using serving::StatusError;
using namespace std::chrono_literals;

constexpr auto kHangUpCheck = 500ms;  // How often a request that has no news looks at its socket.
constexpr auto kUploadTimeout = 5min;
constexpr int kClientHungUp = 499;  // As in nginx's logs.
constexpr std::size_t kMaxStoredBytes = 256 << 20;

using Use = serving::Allowance::Use;

std::vector<std::string> hosts_to_allow(const ServerOptions& options, bool is_on_loopback) {
  std::vector<std::string> hosts = options.allowed_hosts;
  if (hosts.empty() && (!is_on_loopback || !options.api_keys.empty())) return {"*"};
  hosts.push_back(options.host);
  return hosts;
}

std::vector<std::string> all_keys(const ServerOptions& options) {
  std::vector<std::string> keys = options.api_keys;
  if (options.admin_key) keys.push_back(*options.admin_key);
  return keys;
}

std::vector<int> queue_lengths(const serving::Service& service, const ServerOptions& options) {
  std::vector<int> lengths;
  for (const serving::ServedModel& model : service.models()) {
    lengths.push_back(
        options.max_queued_requests.value_or(model.engine.info().max_num_seqs + kDefaultWaiting));
  }
  return lengths;
}

// An API key's embedding and scoring are a party of their own, so that a bulk job leaves its chats their
// share of memory and connections. The path tells them apart, since a body takes room before it names its
// model.
std::size_t party_of(std::size_t key, serving::Need need) {
  return 2 * key + (need == serving::Need::kGenerate || need == serving::Need::kAny ? 0 : 1);
}

// Other paths below /v1/responses, such as that for compaction, do not exist.
std::optional<std::string> stored_response_id(std::string_view path) {
  const std::string_view parent = kStoredResponsePath.substr(0, kStoredResponsePath.find('{'));
  if (!path.starts_with(parent)) return std::nullopt;
  path.remove_prefix(parent.size());
  if (!path.starts_with(api::responses::kResponseIdPrefix) || path.find('/') != std::string_view::npos)
    return std::nullopt;
  return std::string(path);
}

void record(Exchange& exchange, const std::exception& error) {
  exchange.status = api::status_of(error);
  if (const auto* refusal = dynamic_cast<const InvalidRequest*>(&error)) {
    exchange.fault = refusal->code();
  } else {
    spdlog::error("Request {} failed: {}", exchange.origin.id, error.what());
  }
}

HttpResponse error_response(const std::exception& error, const HttpRequest& request, Headers headers = {}) {
  HttpResponse response = json_response(api::body_of(error, request.path));
  response.status = api::status_of(error);
  response.headers = std::move(headers);
  return response;
}

HttpResponse wrong_key(const HttpRequest& request, const char* kind) {
  const StatusError error(
      401,
      fmt::format(
          "The {} key is missing or wrong. Send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'.",
          kind),
      "", "invalid_api_key");
  return error_response(error, request, {{"WWW-Authenticate", "Bearer"}});
}

HttpResponse wrong_method(const HttpRequest& request, const char* method) {
  const StatusError error(405, fmt::format("The path {:.200} takes {} requests only.", request.path, method));
  return error_response(error, request, {{"Allow", method}});
}

StatusError too_large() {
  return {413, fmt::format("The body is over the limit of {} MiB.", kMaxBodyBytes >> 20)};
}

StatusError client_hung_up() { return {kClientHungUp, "The client hung up."}; }

StatusError shutting_down() { return {503, "The server is shutting down.", "", "shutting_down"}; }

StatusError stalled() {
  return {503, "The engine's step has taken longer than --step-timeout.", "", "engine_stalled"};
}

// About its memory until the request has started. Fails if it is over JSON's limits.
std::size_t parsed_body_bytes(std::string_view text) {
  // The tree, a conversation, the template's values, its output, and a vector's spare room.
  constexpr std::size_t kCopies = 5;
  return text.size() + kCopies * parsed_json_bytes(text);
}

// Room is taken as the bytes come, so a client that only announces them holds none.
Json read_body(Exchange& exchange, const HttpRequest& request, bool may_be_empty = false) {
  std::string body;
  std::exception_ptr refusal;  // httplib is not written for exceptions to pass.
  const bool is_whole = request.read_body([&](std::string_view piece) {
    try {
      if (std::chrono::steady_clock::now() - exchange.origin.arrival > kUploadTimeout) {
        throw StatusError(408, fmt::format("The body took over the limit of {} minutes to arrive.",
                                           kUploadTimeout.count()));
      }
      exchange.ticket->hold(Use::kBody, 2 * (body.size() + piece.size()));  // A string grows by doubling.
      body += piece;
    } catch (const std::exception&) {
      refusal = std::current_exception();
    }
    return !refusal;
  });
  if (refusal) std::rethrow_exception(refusal);
  if (!is_whole) throw InvalidRequest("", "Bad request body: it must be whole, uncompressed JSON.");
  if (may_be_empty && body.empty()) return Json::object();
  try {
    exchange.ticket->hold(Use::kBody, parsed_body_bytes(body));
    return parse_json_object<Json>(body);
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("", fmt::format("Bad request body: {}.", error.what()));
  }
}

// A name that stands several times gives an array.
void add_query(const HttpRequest& request, Json& fields) {
  for (const auto& [name, value] : request.query()) {
    Json& field = fields[name];
    if (!field.is_null() && !field.is_array()) field = Json::array({field});
    if (field.is_null()) {
      field = value;
    } else {
      field.push_back(value);
    }
  }
}

}  // namespace

Routes::Routes(serving::Service& service, const ServerOptions& options, bool is_on_loopback)
    : service_(&service),
      options_(&options),
      keys_(all_keys(options)),
      admin_root_(options.admin_root ? std::optional(canonical(*options.admin_root)) : std::nullopt),
      allowed_hosts_(hosts_to_allow(options, is_on_loopback)),
      admission_(queue_lengths(service, options), room_for_requests()),
      store_(std::min(kMaxStoredBytes, room_for_requests())) {}

std::optional<HttpResponse> Routes::answer_head(Exchange& exchange, const HttpRequest& request,
                                                std::size_t body_bytes) {
  try {
    return route(exchange, request, body_bytes);
  } catch (const std::exception& error) {
    return refusal(exchange, request, error);
  }
}

std::optional<HttpResponse> Routes::route(Exchange& exchange, const HttpRequest& request,
                                          std::size_t body_bytes) {
  check_host(request.header("Host"), allowed_hosts_);
  if (is_preflight(options_->cors, request)) {
    exchange.is_routine = true;
    return answer_preflight(options_->cors, request);
  }
  refuse_foreign_page(options_->cors, request);
  if (const AdminRoute* admin = find_admin_route(request.path)) return route_admin(exchange, request, *admin);
  const GetRoute* get = find_get_route(request.path);
  if ((!get || get->needs_key) && !options_->api_keys.empty()) {
    exchange.key = keys_.identify(request);
    if (!exchange.key) return wrong_key(request, "API");
    exchange.origin.tenant = keys_.tenant_of(*exchange.key);
  }
  if (get) {
    if (request.method != "GET" && request.method != "HEAD") return wrong_method(request, "GET");
    exchange.is_routine = !get->needs_key || get->path == kPageStatePath;
    if (get->path == kHealthPath) check_ready();
    return get->answer(*service_, request.path);
  }
  if (const auto id = stored_response_id(request.path)) return answer_stored(exchange, request, *id);
  if (std::ranges::count(post_paths_, request.path) == 0) throw api::unknown_path(request.path);
  if (request.method != "POST") return wrong_method(request, "POST");
  if (body_bytes > kMaxBodyBytes) throw too_large();
  // First, so that a shutdown waits for whatever it does not refuse.
  exchange.ticket.emplace(admission_, party_of(exchange.key.value_or(0), api::need_of(request.path)));
  check_ready();
  return std::nullopt;
}

// These take no place in a queue, so that /resume gets through to a server that a pause has filled.
std::optional<HttpResponse> Routes::route_admin(Exchange& exchange, const HttpRequest& request,
                                                const AdminRoute& admin) {
  if (!options_->admin_key) {
    throw StatusError(404, fmt::format("The path {} exists only with --admin-key.", admin.path), "",
                      "unknown_url");
  }
  exchange.key = keys_.identify(request);
  if (exchange.key != options_->api_keys.size()) return wrong_key(request, "admin");
  if (request.method != admin.method) return wrong_method(request, admin.method);
  exchange.is_routine = request.method == "GET";
  if (exchange.is_routine) return answer_admin(exchange, request, admin);
  exchange.ticket.emplace(admission_, party_of(*exchange.key, serving::Need::kAny));
  return std::nullopt;
}

HttpResponse Routes::answer_admin(Exchange& exchange, const HttpRequest& request, const AdminRoute& admin) {
  Json fields = exchange.ticket ? read_body(exchange, request, /*may_be_empty=*/true) : Json::object();
  add_query(request, fields);
  return json_response(
      admin.answer({*service_, admin_root_, admin_turns_, Field(fields, serving::refuse_request),
                    [&] { check_wanted(request); }}));
}

HttpResponse Routes::answer_stored(Exchange& exchange, const HttpRequest& request, const std::string& id) {
  if (request.method != "GET" && request.method != "DELETE") return wrong_method(request, "GET, DELETE");
  const std::shared_ptr<const serving::Stored> stored = store_.find(exchange.origin.tenant, id);
  if (!stored) {
    throw StatusError(404, fmt::format("The response '{:.100}' is not stored under this API key.", id), "",
                      "response_not_found");
  }
  if (request.method == "DELETE") {
    store_.erase(exchange.origin.tenant, id);
    return json_response({{"id", id}, {"object", "response"}, {"deleted", true}});
  }
  for (const auto& [name, value] : request.query()) {
    if (name == "stream" && value != "false")
      throw InvalidRequest(name, "A stored response cannot be streamed.");
  }
  exchange.ticket.emplace(admission_, party_of(exchange.key.value_or(0), serving::Need::kAny));
  exchange.ticket->hold(Use::kReply, stored->json.size());
  return {.content_type = "application/json", .body = stored->json};
}

void Routes::check_wanted(const HttpRequest& request) const {
  if (ending_) throw shutting_down();
  if (request.hung_up()) throw client_hung_up();
}

void Routes::check_ready() const {
  if (service_->has_failed())
    throw StatusError(503, "The engine has failed: see the log.", "", "engine_failed");
  if (engine_is_stalled()) throw stalled();
  if (refusing_) throw shutting_down();
}

bool Routes::engine_is_stalled() const {
  return std::ranges::any_of(service_->models(), [&](const serving::ServedModel& model) {
    return model.engine.stats().step_seconds > options_->step_timeout_seconds;
  });
}

HttpResponse Routes::post(Exchange& exchange, const HttpRequest& request) {
  try {
    if (const AdminRoute* admin = find_admin_route(request.path))
      return answer_admin(exchange, request, *admin);
    start(exchange, request);
    exchange.ticket->hold(Use::kBody, 0);
    api::Reply& reply = *exchange.reply;
    if (reply.streamed()) {
      // Without the second header, nginx holds the events back.
      return {.headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
              .content_type = "text/event-stream",
              .stream = [this, &exchange,
                         writer = EventWriter(reply, std::chrono::steady_clock::now())]() mutable {
                return next_events(exchange, writer);
              }};
    }
    while (true) {
      const std::vector<Json> bodies = wait_for_news(exchange);
      if (!bodies.empty()) {
        HttpResponse response = json_response(bodies.front());
        exchange.ticket->hold(Use::kReply, response.body.capacity());  // All else of the reply is gone now.
        return response;
      }
      if (request.hung_up()) throw client_hung_up();
    }
  } catch (const std::exception& error) {
    return refusal(exchange, request, error);
  }
}

// A place is taken only once the body is here, so clients that stall take none.
void Routes::start(Exchange& exchange, const HttpRequest& request) {
  const Json body = read_body(exchange, request);
  exchange.model = &api::model_for(*service_, request.path, body);
  exchange.ticket->enter(exchange.model->index);
  exchange.origin.store = &store_;
  exchange.origin.allowance = &*exchange.ticket;
  exchange.origin.check_wanted = [&] { check_wanted(request); };
  exchange.reply = api::post(*service_, request.path, body, exchange.origin);
}

std::vector<Json> Routes::wait_for_news(const Exchange& exchange) const {
  if (ending_ && !exchange.model->engine.stats().failed) throw shutting_down();
  const auto start = std::chrono::steady_clock::now();
  std::vector<Json> news = exchange.reply->next(kHangUpCheck);
  // Only after a whole wait: the engine's lock is not for every token of every request to take.
  if (news.empty() && std::chrono::steady_clock::now() - start >= kHangUpCheck && engine_is_stalled())
    throw stalled();
  return news;
}

// All the events that are ready, so that they go in one write.
StreamPiece Routes::next_events(Exchange& exchange, EventWriter& writer) const {
  try {
    const std::vector<Json> chunks = wait_for_news(exchange);
    return writer.write(chunks, std::chrono::steady_clock::now());
  } catch (const std::exception& error) {
    record(exchange, error);
    return writer.fail(error);
  }
}

HttpResponse Routes::refusal(Exchange& exchange, const HttpRequest& request,
                             const std::exception& error) const {
  record(exchange, error);
  // After the answer, httplib waits for the rest of an unread body.
  if (!exchange.reply) exchange.ticket.reset();
  if (exchange.status != 429 && exchange.status != 503) return error_response(error, request);
  return error_response(error, request, {{"Retry-After", std::to_string(admission_.retry_after().count())}});
}

Headers Routes::begin_answer(Exchange& exchange, const HttpRequest& request, int status) const {
  if (!request.path.empty()) exchange.method = request.method;  // Otherwise it may be a piece of a body.
  exchange.path = request.path;
  exchange.client_id = request.header("X-Request-Id");
  exchange.status = status;
  Headers headers = cors_headers(options_->cors, request);
  headers.emplace_back("X-Request-Id", exchange.origin.id);
  if (refusing_) headers.emplace_back("Connection", "close");
  return headers;
}

void Routes::finish(Exchange& exchange, bool delivered) {
  const bool has_failed = exchange.status >= 400;
  if (exchange.status == 0 || (exchange.is_routine && !has_failed)) return;
  if (!delivered && !has_failed) exchange.status = kClientHungUp;
  (exchange.model ? *exchange.model : service_->model()).metrics.http_response(exchange.status);
  if (options_->access_log) spdlog::info("{}", log_line(exchange));
}

HttpResponse unreadable(const HttpRequest& request, int status, std::string_view phrase) {
  if (status == 413) return error_response(too_large(), request);
  if (status == 431) {
    return error_response(
        StatusError(
            431, fmt::format("The URL and the headers are over the limit of {} KiB.", kMaxHeadBytes >> 10)),
        request);
  }
  return error_response(StatusError(status, fmt::format("The HTTP request could not be read: {}.", phrase)),
                        request);
}

}  // namespace quire::server
