#include "server/server.h"

// cpp-httplib takes these from macros only. Its defaults drop a burst of connections, wake each idle one
// a hundred times a second, and refuse the 8 KB body of a `curl -d` that names no Content-Type.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 500000
#define CPPHTTPLIB_FORM_URL_ENCODED_PAYLOAD_MAX_LENGTH SIZE_MAX
#include <httplib.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include "base/error.h"
#include "server/connection_threads.h"
#include "server/routes.h"
#include "server/stop_signal.h"

namespace quire::server {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxConnections = 4096;
constexpr auto kStallTimeout = 30s;      // For a client that stops sending or reading.
constexpr auto kKeepAliveTimeout = 75s;  // Longer than the 60 s after which load balancers let go.
constexpr auto kEngineCheck = 100ms;     // How often the server looks whether its engine has failed.

HttpRequest view_of(const httplib::Request& request) {
  return {.method = request.method,
          .path = request.path,
          .header = [&request](const char* name) { return request.get_header_value(name); },
          .body = request.body,
          .hung_up = [&request] { return request.is_connection_closed(); }};
}

void add_headers(const Headers& headers, httplib::Response& response) {
  for (const auto& [name, value] : headers) response.set_header(name, value);
}

void respond(HttpResponse answer, httplib::Response& response) {
  if (answer.status != 200) response.status = answer.status;  // Left unset, it is 206 for a range.
  add_headers(answer.headers, response);
  if (answer.stream) {
    // httplib checks for a hang-up between calls, and would take an empty write for the end.
    response.set_chunked_content_provider(
        answer.content_type, [stream = std::move(answer.stream)](std::size_t, httplib::DataSink& sink) {
          const StreamPiece piece = stream();
          if (!piece.bytes.empty() && !sink.write(piece.bytes.data(), piece.bytes.size())) return false;
          if (piece.is_last) sink.done();
          return true;
        });
  } else if (!answer.content_type.empty()) {
    response.set_content(std::move(answer.body), answer.content_type);
  }
}

void install(const Routes& routes, const CorsOptions& cors, httplib::Server& http) {
  using Outcome = httplib::Server::HandlerResponse;
  http.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    auto answer = routes.answer_head(view_of(request), request.get_header_value_u64("Content-Length"));
    if (!answer) return Outcome::Unhandled;
    respond(std::move(*answer), response);
    return Outcome::Handled;
  });
  for (const std::string_view path : api::Service::post_paths()) {
    http.Post(std::string(path), [&](const httplib::Request& request, httplib::Response& response) {
      respond(routes.post(view_of(request)), response);
    });
  }
  // httplib's own refusals come without a body.
  http.set_error_handler([](const httplib::Request& request, httplib::Response& response) {
    if (!response.body.empty()) return;
    respond(unreadable(view_of(request), response.status, httplib::status_message(response.status)),
            response);
  });
  http.set_post_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    add_headers(cors_headers(cors, view_of(request)), response);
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
  httplib::Server http;
  configure(http);
  const std::string url = take_port(http, options);

  api::Service service(service_options);
  Routes routes(service, options);
  install(routes, options.cors, http);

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
