#include "server/listener.h"

// cpp-httplib takes these from macros only. Its defaults drop a burst of connections, and wake each idle one
// a hundred times a second.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 500000
#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>
#include <poll.h>
#include <spdlog/spdlog.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "server/capacity.h"
#include "server/connection_threads.h"
#include "server/hosts.h"
#include "server/open_sockets.h"
#include "server/tls.h"

namespace quire::server {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kSpareThreads = 16;
constexpr auto kIdleGrace = 250ms;  // For a new connection to send its request, before it has to make way.
constexpr auto kHeadTimeout =
    20s;  // Also for a TLS handshake, and for the rest of a body that is not wanted.
constexpr auto kStallTimeout = 30s;      // For a client that stops sending or reading.
constexpr auto kKeepAliveTimeout = 75s;  // Longer than the 60 s after which load balancers let go.

// Limits a request's head, since httplib limits only each of its hundred lines, and notes a client's
// silences.
class RequestStream final : public httplib::Stream {
 public:
  RequestStream(httplib::Stream& inner, OpenSockets::Entry& entry) : inner_(&inner), entry_(&entry) {}

  void end_head() { in_head_ = false; }
  bool head_is_too_long() const { return head_bytes_ > kMaxHeadBytes; }

  ssize_t read(char* bytes, std::size_t size) override {
    if (!inner_->is_readable()) entry_->note_silence();
    const ssize_t count = inner_->read(bytes, size);
    if (in_head_ && count > 0) head_bytes_ += count;
    return head_is_too_long() ? -1 : count;
  }

  ssize_t write(const char* bytes, std::size_t size) override { return inner_->write(bytes, size); }
  bool is_readable() const override { return inner_->is_readable(); }
  bool wait_readable() const override { return inner_->wait_readable(); }
  bool wait_writable() const override { return inner_->wait_writable(); }
  bool is_peer_alive() const override { return inner_->is_peer_alive(); }
  void get_remote_ip_and_port(std::string& ip, int& port) const override {
    inner_->get_remote_ip_and_port(ip, port);
  }
  void get_local_ip_and_port(std::string& ip, int& port) const override {
    inner_->get_local_ip_and_port(ip, port);
  }
  socket_t socket() const override { return inner_->socket(); }
  time_t duration() const override { return inner_->duration(); }

 private:
  httplib::Stream* inner_;
  OpenSockets::Entry* entry_;
  bool in_head_ = true;
  std::size_t head_bytes_ = 0;
};

// The request that this thread serves. httplib's handlers have no other way to it.
struct Serving {
  int socket;
  OpenSockets::Entry& entry;
  RequestStream stream;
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
          .query = [&request] { return Headers(request.params.begin(), request.params.end()); },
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
  for (const std::string_view path : api::post_paths()) http.Post(std::string(path), post);
  for (const AdminRoute& route : admin_routes()) http.Post(std::string(route.path), post);
  // httplib's own refusals come without a body.
  http.set_error_handler([](const httplib::Request& request, httplib::Response& response) {
    if (!response.body.empty()) return;
    if (serving->stream.head_is_too_long()) response.status = 431;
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
    // After the answer, httplib reads what is left of a body.
    serving->entry.set_deadline(OpenSockets::Clock::now() + kHeadTimeout);
  });
}

// When there is no thread for a new connection, an idle one makes way, or else a spare thread takes it.
// Admission leaves half of those to what needs no ticket or is refused one, so /health is always answered.
class ConnectionQueue final : public httplib::TaskQueue {
 public:
  ConnectionQueue(ConnectionThreads& threads, OpenSockets& sockets, Admission& admission)
      : threads_(&threads), sockets_(&sockets), admission_(&admission) {}

  bool enqueue(std::function<void()> work) override {
    while (true) {
      const bool has_started = threads_->start(work);
      admission_->limit_connections(threads_->capacity() + threads_->spares() / 2);
      if (has_started) return true;
      const bool one_makes_way = sockets_->end_longest_idle(kIdleGrace);
      if (threads_->hand_over(work, 20ms, /*may_use_spare=*/!one_makes_way)) return true;
    }
  }

  void shutdown() override { threads_->join(); }

 private:
  ConnectionThreads* threads_;
  OpenSockets* sockets_;
  Admission* admission_;
};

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
    new_task_queue = [this] { return new ConnectionQueue(*threads_, sockets, routes_->admission()); };
    install(routes, *this);
    // The acceptor comes first, as the spare threads may be the last that the system gives.
    acceptor_ = std::jthread([this] {
      threads_.emplace(connection_limit(routes_->admission().places()), kSpareThreads);
      failed = !listen_after_bind();
    });
    wait_until_ready();
  }

  void end() {
    stop();
    sockets.end_all();
    acceptor_.join();
  }

  std::string url;
  bool is_on_loopback = false;
  OpenSockets sockets;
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
    std::string address;
    httplib::detail::get_local_ip_and_port(svr_sock_, address, port);
    is_on_loopback = is_loopback(address);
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
    OpenSockets::Entry entry(sockets, socket);
    entry.note_silence();
    std::string address;
    int port = 0;
    httplib::detail::get_remote_ip_and_port(socket, address, port);
    const auto serve_request = [&](httplib::Stream& stream, bool is_last, bool& closed) {
      Serving request{.socket = socket,
                      .entry = entry,
                      .stream = RequestStream(stream, entry),
                      .exchange = {.client_address = address}};
      entry.mark_idle();
      entry.set_deadline(request.exchange.origin.arrival + kHeadTimeout);
      const auto end_head = [&](httplib::Request& head) {
        // Such a request has no body, but after a DELETE, httplib would take the next request for one.
        if (!head.has_header("Content-Length") && !head.has_header("Transfer-Encoding"))
          head.set_header("Content-Length", "0");
        request.stream.end_head();
        entry.set_deadline(std::nullopt);
      };
      serving = &request;
      const bool delivered = process_request(request.stream, address, port, {}, 0, is_last, closed, end_head);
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
    entry.set_deadline(OpenSockets::Clock::now() + kHeadTimeout);
    if (!httplib::tls::accept_nonblocking(session.get(), socket, kStall, 0, nullptr)) return;
    entry.mark_idle();
    if (httplib::detail::process_server_socket_ssl(svr_sock_, session.get(), socket, keep_alive_max_count_,
                                                   keep_alive_timeout_sec_, kStall, 0, kStall, 0,
                                                   serve_request)) {
      SSL_shutdown(static_cast<SSL*>(session.get()));
    }
  }

  TlsContext tls_;  // Null for plain HTTP.
  Routes* routes_ = nullptr;
  std::optional<ConnectionThreads> threads_;
  std::jthread acceptor_;
};

Listener::Listener(const ServerOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Listener::~Listener() = default;

const std::string& Listener::url() const { return impl_->url; }

bool Listener::is_on_loopback() const { return impl_->is_on_loopback; }

void Listener::end_overdue_connections() { impl_->sockets.end_overdue(); }

void Listener::start(Routes& routes) { impl_->start(routes); }

bool Listener::has_failed() const { return impl_->failed; }

void Listener::stop() { impl_->end(); }

}  // namespace quire::server
