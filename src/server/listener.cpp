#include "server/listener.h"

// cpp-httplib takes these from macros only. Its defaults drop a burst of connections, and wake each idle one
// a hundred times a second.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 500000
#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "server/connection_threads.h"
#include "server/open_sockets.h"
#include "server/tls.h"

namespace quire::server {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLeastConnections = 4096;
constexpr std::size_t kSpareConnections = 128;  // For those that have been ended and are not yet gone.
constexpr std::size_t kSpareFiles = 64;
constexpr auto kStallTimeout = 30s;      // For a client that stops sending or reading.
constexpr auto kKeepAliveTimeout = 75s;  // Longer than the 60 s after which load balancers let go.

// The request that this thread serves. httplib's handlers have no other way to it.
struct Serving {
  int socket;
  OpenSockets::Entry& entry;
  Exchange exchange;
  bool has_sent_stream = false;  // A client may leave at "[DONE]", before HTTP's own end.
};
thread_local Serving* serving = nullptr;

// Not by reading, since over TLS a farewell looks like data.
bool hung_up() {
  pollfd state{.fd = serving->socket, .events = POLLRDHUP};
  return poll(&state, 1, 0) > 0;
}

HttpRequest view_of(const httplib::Request& request) {
  return {.method = request.method,
          .path = request.path,
          .header = [&request](const char* name) { return request.get_header_value(name); },
          .hung_up = hung_up};
}

void respond(HttpResponse answer, httplib::Response& response) {
  if (answer.status != 200) response.status = answer.status;  // Left unset, it is 206 for a range.
  for (const auto& [name, value] : answer.headers) response.set_header(name, value);
  if (answer.stream) {
    // httplib checks for a hang-up between calls, and would take an empty write for the end.
    response.set_chunked_content_provider(
        answer.content_type, [stream = std::move(answer.stream)](std::size_t, httplib::DataSink& sink) {
          const StreamPiece piece = stream();
          if (!piece.bytes.empty() && !sink.write(piece.bytes.data(), piece.bytes.size())) return false;
          serving->has_sent_stream = piece.is_last;
          if (piece.is_last) sink.done();
          return true;
        });
  } else if (!answer.content_type.empty()) {
    response.set_content(std::move(answer.body), answer.content_type);
  }
}

void install(Routes& routes, httplib::Server& http) {
  using Outcome = httplib::Server::HandlerResponse;
  http.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    auto answer = routes.answer_head(serving->exchange, view_of(request),
                                     request.get_header_value_u64("Content-Length"));
    if (!answer) return Outcome::Unhandled;
    respond(std::move(*answer), response);
    return Outcome::Handled;
  });
  const auto post = [&](const httplib::Request& request, httplib::Response& response,
                        const httplib::ContentReader& reader) {
    HttpRequest view = view_of(request);
    view.read_body = [&](const auto& take) {
      if (request.is_multipart_form_data()) return false;
      if (!reader([&](const char* bytes, std::size_t size) { return take({bytes, size}); })) return false;
      serving->entry.mark_busy();
      return true;
    };
    respond(routes.post(serving->exchange, view), response);
  };
  for (const std::string_view path : api::Service::post_paths()) http.Post(std::string(path), post);
  // httplib's own refusals come without a body.
  http.set_error_handler([](const httplib::Request& request, httplib::Response& response) {
    if (!response.body.empty()) return;
    respond(unreadable(view_of(request), response.status, httplib::status_message(response.status)),
            response);
  });
  http.set_post_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    for (const auto& [name, value] :
         routes.begin_answer(serving->exchange, view_of(request), response.status)) {
      response.headers.erase(name);
      response.set_header(name, value);
    }
    if (response.has_header("Connection")) response.headers.erase("Keep-Alive");
  });
}

class ConnectionQueue final : public httplib::TaskQueue {
 public:
  explicit ConnectionQueue(std::size_t limit) : threads_(limit) {}
  bool enqueue(std::function<void()> work) override { return threads_.start(std::move(work)); }
  void shutdown() override { threads_.join(); }

 private:
  ConnectionThreads threads_;
};

// More than the queue's places, so that a full queue can still refuse and answer /health.
std::size_t connection_limit(std::size_t places) {
  const std::size_t wanted = std::max(kLeastConnections, 2 * places);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  constexpr std::size_t kSpare = kSpareConnections + kSpareFiles;
  if (files.rlim_max >= wanted + kSpare) return wanted;
  const std::size_t possible = std::max<std::size_t>(files.rlim_max, 2 * kSpare) - kSpare;
  spdlog::warn("The limit on open files (ulimit -Hn) allows only {} connections", possible);
  return possible;
}

}  // namespace

std::string as_received(const std::string& value) { return httplib::decode_path_component(value); }

class Listener::Impl final : public httplib::Server {
 public:
  explicit Impl(const ServerOptions& options) {
    if (options.ssl_keyfile && !options.ssl_certfile) fail("--ssl-keyfile needs --ssl-certfile");
    if (options.ssl_certfile) {
      tls_ = load_tls(*options.ssl_certfile, options.ssl_keyfile.value_or(*options.ssl_certfile));
    }
    set_tcp_nodelay(true);
    set_payload_max_length(kMaxBodyBytes);
    set_read_timeout(kStallTimeout);
    set_write_timeout(kStallTimeout);
    // The default is SO_REUSEPORT, with which a second server would share the port in silence.
    set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    set_keep_alive_timeout(kKeepAliveTimeout.count());
    set_keep_alive_max_count(std::numeric_limits<int>::max());
    take_port(options);
  }

  void start(Routes& routes) {
    routes_ = &routes;
    const std::size_t limit = connection_limit(routes.admission().places());
    sockets_.emplace(limit);
    new_task_queue = [limit] { return new ConnectionQueue(limit + kSpareConnections); };
    install(routes, *this);
    acceptor_ = std::jthread([this] { failed = !listen_after_bind(); });
    wait_until_ready();
  }

  void end() {
    stop();
    sockets_->end_all();
    acceptor_.join();
  }

  std::string url;
  std::atomic<bool> failed = false;

 private:
  void take_port(const ServerOptions& options) {
    const std::string host =
        options.host.find(':') == std::string::npos ? options.host : '[' + options.host + ']';
    int port = options.port;
    errno = 0;
    if (port == 0) {
      port = bind_to_any_port(options.host);
    } else if (!bind_to_port(options.host, port)) {
      port = -1;
    }
    if (port < 0) {
      const bool from_bind = errno == EADDRINUSE || errno == EADDRNOTAVAIL || errno == EACCES;
      fail("cannot listen on {}:{}: {}; see --host and --port", host, options.port,
           from_bind ? std::generic_category().message(errno) : "no such address");
    }
    url = fmt::format("{}://{}:{}", tls_ ? "https" : "http", host, port);
  }

  // httplib's own version shows its handlers neither the socket nor the end of a request.
  bool process_and_close_socket(socket_t socket) override {
    const Descriptor owner = Descriptor::adopt(socket, "a connection");
    try {
      serve_connection(socket);
    } catch (const std::exception& error) {
      spdlog::error("A connection failed: {}", error.what());
    }
    return true;
  }

  void serve_connection(socket_t socket) {
    OpenSockets::Entry entry(*sockets_, socket);
    std::string address;
    int port = 0;
    httplib::detail::get_remote_ip_and_port(socket, address, port);
    const auto serve_request = [&](httplib::Stream& stream, bool is_last, bool& closed) {
      Serving request{.socket = socket, .entry = entry, .exchange = {.client_address = address}};
      serving = &request;
      const bool delivered = process_request(stream, address, port, {}, 0, is_last, closed, nullptr);
      serving = nullptr;
      routes_->finish(request.exchange, delivered || request.has_sent_stream);
      // httplib says that it closes after an error, but would take the rest of a bad request for a new one.
      if (request.exchange.status >= 400) closed = true;
      entry.mark_idle();
      return delivered;
    };

    constexpr time_t kStall = kStallTimeout.count();
    if (!tls_) {
      httplib::detail::process_server_socket(svr_sock_, socket, keep_alive_max_count_,
                                             keep_alive_timeout_sec_, kStall, 0, kStall, 0, serve_request);
      return;
    }
    const std::unique_ptr<void, void (*)(void*)> session(httplib::tls::create_session(tls_.get(), socket),
                                                         httplib::tls::free_session);
    if (!httplib::tls::accept_nonblocking(session.get(), socket, kStall, 0, nullptr)) return;
    if (httplib::detail::process_server_socket_ssl(svr_sock_, session.get(), socket, keep_alive_max_count_,
                                                   keep_alive_timeout_sec_, kStall, 0, kStall, 0,
                                                   serve_request)) {
      SSL_shutdown(static_cast<SSL*>(session.get()));
    }
  }

  TlsContext tls_;  // Null for plain HTTP.
  Routes* routes_ = nullptr;
  std::optional<OpenSockets> sockets_;
  std::jthread acceptor_;
};

Listener::Listener(const ServerOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Listener::~Listener() = default;

const std::string& Listener::url() const { return impl_->url; }

void Listener::start(Routes& routes) { impl_->start(routes); }

bool Listener::has_failed() const { return impl_->failed; }

void Listener::stop() { impl_->end(); }

}  // namespace quire::server
