#include "server/server.h"

// cpp-httplib takes these from macros only. Its defaults drop a burst of connections, wake each idle one
// a hundred times a second, and refuse the 8 KB body of a `curl -d` that names no Content-Type.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 500000
#define CPPHTTPLIB_FORM_URL_ENCODED_PAYLOAD_MAX_LENGTH SIZE_MAX
#include <httplib.h>
#include <openssl/crypto.h>
#include <spdlog/spdlog.h>
#include <strings.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/sha256.h"
#include "server/connection_threads.h"
#include "server/page.h"
#include "server/stop_signal.h"

namespace quire::server {
namespace {

using api::Json;
using api::StatusError;
using namespace std::chrono_literals;

constexpr std::size_t kMaxBodyBytes = std::size_t{32} << 20;
constexpr std::size_t kMaxConnections = 4096;
constexpr auto kStallTimeout = 30s;      // For a client that stops sending or reading.
constexpr auto kKeepAliveTimeout = 75s;  // Longer than the 60 s after which load balancers let go.
constexpr auto kHangUpCheck = 500ms;     // How often a request that has no news looks at its socket.
constexpr auto kEngineCheck = 100ms;     // How often the server looks whether its engine has failed.
constexpr auto kDrainTimeout = 5s;       // For open requests to hear why they end.

constexpr std::string_view kModelPathPrefix = "/v1/models/";

std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

void send_json(const Json& body, httplib::Response& response) {
  response.set_content(to_text(body), "application/json");
}

void log_if_ours(const std::exception& error) {
  if (api::status_of(error) == 500) spdlog::error("A request failed: {}", error.what());
}

void send_error(const std::exception& error, const httplib::Request& request, httplib::Response& response) {
  log_if_ours(error);
  response.status = api::status_of(error);
  send_json(api::body_of(error, request.path), response);
}

StatusError refusal_for(int status) {
  if (status == 413) return {413, fmt::format("The body is over the limit of {} MiB.", kMaxBodyBytes >> 20)};
  return {status, fmt::format("The HTTP request could not be read: {}.", httplib::status_message(status))};
}

StatusError shutting_down() { return {503, "The server is shutting down."}; }

Json parse_body(const std::string& body) {
  try {
    return parse_json_object<Json>(body);
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("", fmt::format("Bad request body: {}.", error.what()));
  }
}

// Sends all the events that are ready in one write. httplib checks for a hang-up between calls.
bool send_events(api::Reply& reply, bool stopping, httplib::DataSink& sink) {
  std::string events;
  const auto add = [&](const Json& chunk) {
    if (reply.names_events()) events.append("event: ").append(chunk.at("type").get<std::string>()) += '\n';
    events.append("data: ").append(to_text(chunk)).append("\n\n");
  };
  bool ended = true;
  try {
    if (stopping) throw shutting_down();
    for (const Json& chunk : reply.next(kHangUpCheck)) add(chunk);
    ended = reply.done();
  } catch (const std::exception& error) {
    log_if_ours(error);
    add(reply.error_chunk(error));
  }
  if (ended && !reply.names_events()) events += "data: [DONE]\n\n";
  if (!events.empty() && !sink.write(events.data(), events.size())) return false;
  if (ended) sink.done();
  return true;
}

class Routes {
 public:
  Routes(api::Service& service, const std::optional<std::string>& api_key) : service_(&service) {
    if (api_key) key_digest_ = Sha256().add(*api_key).finish();
  }

  // Answers all that can be answered without reading a body. False leaves the request to post().
  bool answer_head(const httplib::Request& request, httplib::Response& response) const {
    const std::string& path = request.path;
    if (answer_page(request, response)) return true;
    const bool is_open = path == "/health" || path == "/metrics";
    if (!is_open) check_key(request, response);
    if (std::ranges::count(post_paths_, path) != 0) {
      check_method("POST", request, response);
      if (request.get_header_value_u64("Content-Length") > kMaxBodyBytes) throw refusal_for(413);
      return false;
    }
    if (!is_open && path != "/v1/models" && !path.starts_with(kModelPathPrefix))
      throw api::unknown_path(path);
    check_method("GET", request, response);
    get(path, response);
    return true;
  }

  void post(const httplib::Request& request, httplib::Response& response) const {
    const std::shared_ptr<const void> open = open_requests_;
    const std::shared_ptr<api::Reply> reply = service_->post(request.path, parse_body(request.body));
    if (reply->streamed()) {
      response.set_header("Cache-Control", "no-cache");
      response.set_header("X-Accel-Buffering", "no");  // Or nginx holds the events back.
      response.set_chunked_content_provider("text/event-stream",
                                            [this, open, reply](std::size_t, httplib::DataSink& sink) {
                                              return send_events(*reply, stopping_, sink);
                                            });
      return;
    }
    while (!reply->done()) {
      if (stopping_) throw shutting_down();
      for (const Json& body : reply->next(kHangUpCheck)) send_json(body, response);
      if (!reply->done() && request.is_connection_closed()) throw StatusError(499, "The client hung up.");
    }
  }

  // Waits for the open requests to end by themselves, since stopping cuts a stream off without a word.
  void drain() const {
    const auto deadline = std::chrono::steady_clock::now() + kDrainTimeout;
    while (open_requests_.use_count() > 1 && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(10ms);
    }
  }

  void stop() { stopping_ = true; }

 private:
  // False if the path is not the web page's.
  bool answer_page(const httplib::Request& request, httplib::Response& response) const {
    const std::optional<PageFile> file = find_page_file(request.path);
    if (!file && request.path != kPageStatePath) return false;
    if (!file) check_key(request, response);
    check_method("GET", request, response);
    for (const auto& [name, value] : kPageHeaders) response.set_header(name, value);
    if (file) {
      response.set_content(file->bytes.data(), file->bytes.size(), file->content_type);
    } else {
      send_json(service_->page_state(), response);
    }
    return true;
  }

  void get(std::string_view path, httplib::Response& response) const {
    if (path == "/health") {
      if (service_->engine().stats().failed) throw StatusError(503, "The engine has failed: see the log.");
    } else if (path == "/metrics") {
      response.set_content(service_->metrics(), "text/plain; version=0.0.4; charset=utf-8");
    } else if (path.starts_with(kModelPathPrefix)) {
      send_json(service_->model_card(path.substr(kModelPathPrefix.size())), response);
    } else {
      const Json cards = Json::array({service_->model_card(service_->model_name())});
      send_json({{"object", "list"}, {"data", cards}}, response);
    }
  }

  // Digests are compared, so that the time tells nothing of the key, not even its length.
  void check_key(const httplib::Request& request, httplib::Response& response) const {
    if (!key_digest_) return;
    constexpr std::string_view kScheme = "Bearer ";
    const std::string header = request.get_header_value("Authorization");
    if (strncasecmp(header.c_str(), kScheme.data(), kScheme.size()) == 0) {
      const Digest digest = Sha256().add(header.substr(kScheme.size())).finish();
      if (CRYPTO_memcmp(digest.data(), key_digest_->data(), digest.size()) == 0) return;
    }
    response.set_header("WWW-Authenticate", "Bearer");
    throw StatusError(401, "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.", "",
                      "invalid_api_key");
  }

  static void check_method(const char* method, const httplib::Request& request, httplib::Response& response) {
    if ((request.method == "HEAD" ? "GET" : request.method) == method) return;
    response.set_header("Allow", method);
    throw StatusError(405, fmt::format("The path {:.200} takes {} requests only.", request.path, method));
  }

  api::Service* service_;
  std::vector<std::string_view> post_paths_ = api::Service::post_paths();
  std::optional<Digest> key_digest_;
  std::shared_ptr<const void> open_requests_ = std::make_shared<char>();  // Each holds a copy.
  std::atomic<bool> stopping_ = false;
};

void install(const Routes& routes, httplib::Server& http) {
  using Outcome = httplib::Server::HandlerResponse;
  http.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    try {
      if (!routes.answer_head(request, response)) return Outcome::Unhandled;
    } catch (const std::exception& error) {
      send_error(error, request, response);
    }
    return Outcome::Handled;
  });
  for (const std::string_view path : api::Service::post_paths()) {
    http.Post(std::string(path), [&](const httplib::Request& request, httplib::Response& response) {
      try {
        routes.post(request, response);
      } catch (const std::exception& error) {
        send_error(error, request, response);
      }
    });
  }
  // httplib's own refusals come without a body.
  http.set_error_handler([](const httplib::Request& request, httplib::Response& response) {
    if (response.body.empty()) send_error(refusal_for(response.status), request, response);
  });
}

class ConnectionQueue final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> work) override { return threads_.start(std::move(work)); }
  void shutdown() override { threads_.join(); }

 private:
  ConnectionThreads threads_{kMaxConnections};
};

void configure(httplib::Server& http) {
  http.new_task_queue = [] { return new ConnectionQueue; };
  http.set_tcp_nodelay(true);
  http.set_payload_max_length(kMaxBodyBytes);
  http.set_read_timeout(kStallTimeout);
  http.set_write_timeout(kStallTimeout);
  http.set_keep_alive_timeout(kKeepAliveTimeout.count());
  http.set_keep_alive_max_count(std::numeric_limits<int>::max());
  // The default is SO_REUSEPORT, with which a second server would share the port in silence.
  http.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });

  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

// Returns the URL.
std::string take_port(httplib::Server& http, const ServerOptions& options) {
  const std::string host =
      options.host.find(':') == std::string::npos ? options.host : '[' + options.host + ']';
  int port = options.port;
  errno = 0;
  if (port == 0) {
    port = http.bind_to_any_port(options.host);
  } else if (!http.bind_to_port(options.host, port)) {
    port = -1;
  }
  if (port < 0) {
    const bool from_bind = errno == EADDRINUSE || errno == EADDRNOTAVAIL || errno == EACCES;
    fail("cannot listen on {}:{}: {}; see --host and --port", host, options.port,
         from_bind ? std::generic_category().message(errno) : "no such address");
  }
  return fmt::format("http://{}:{}", host, port);
}

}  // namespace

void serve(const api::ServiceOptions& service_options, const ServerOptions& options) {
  if (options.api_key == "") fail("--api-key is empty");
  httplib::Server http;
  configure(http);
  const std::string url = take_port(http, options);

  api::Service service(service_options);
  Routes routes(service, options.api_key);
  install(routes, http);

  const StopSignal stop_signal;
  bool stopped_cleanly = false;
  std::jthread listener([&] {
    stopped_cleanly = http.listen_after_bind();
    StopSignal::raise();
  });
  http.wait_until_ready();
  spdlog::info("Serving {} at {}", service.model_name(), url);

  const auto engine_failed = [&] { return service.engine().stats().failed; };
  while (!StopSignal::wait_for(kEngineCheck) && !engine_failed()) {
  }
  spdlog::info("Shutting down");
  if (!engine_failed()) routes.stop();  // Otherwise each request ends with the engine's own message.
  routes.drain();
  http.stop();
  listener.join();
  if (engine_failed()) fail("the server has stopped because the engine has failed: see the log above");
  if (!stopped_cleanly) fail("cannot accept connections at {} any more", url);
}

}  // namespace quire::server
