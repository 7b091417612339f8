// What the server answers to each request.
#pragma once

#include <atomic>
#include <optional>

#include "api/endpoints.h"
#include "server/admin_routes.h"
#include "server/admission.h"
#include "server/api_keys.h"
#include "server/event_writer.h"
#include "server/exchange.h"
#include "server/http.h"
#include "server/server.h"
#include "serving/response_store.h"

namespace quire::server {

// GET gives a stored response, and DELETE drops it.
inline constexpr std::string_view kStoredResponsePath = "/v1/responses/{response_id}";

// Any number of threads may share one. A failure is a response like any other.
class Routes {
 public:
  // `options` must outlive this.
  Routes(serving::Service& service, const ServerOptions& options, bool is_on_loopback);

  // A request passes these four in turn. The first answers all that can be answered without reading a body,
  // and only if it does not is the second called. The third gives the headers that any answer gets.
  std::optional<HttpResponse> answer_head(Exchange& exchange, const HttpRequest& request,
                                          std::size_t body_bytes);
  HttpResponse post(Exchange& exchange, const HttpRequest& request);
  Headers begin_answer(Exchange& exchange, const HttpRequest& request, int status) const;
  void finish(Exchange& exchange, bool delivered);

  // With a 503, both. The requests of an engine that has failed end with its own message instead.
  void refuse_new_requests() { refusing_ = true; }
  void end_open_requests() { ending_ = true; }

  bool engine_is_stalled() const;  // Any, since the models take turns on one machine.
  Admission& admission() { return admission_; }

 private:
  std::optional<HttpResponse> route(Exchange& exchange, const HttpRequest& request, std::size_t body_bytes);
  std::optional<HttpResponse> route_admin(Exchange& exchange, const HttpRequest& request,
                                          const AdminRoute& admin);
  HttpResponse answer_admin(Exchange& exchange, const HttpRequest& request, const AdminRoute& admin);
  HttpResponse answer_stored(Exchange& exchange, const HttpRequest& request, const std::string& id);
  void check_ready() const;
  void check_wanted(const HttpRequest& request) const;
  void start(Exchange& exchange, const HttpRequest& request);
  std::vector<Json> wait_for_news(const Exchange& exchange) const;
  StreamPiece next_events(Exchange& exchange, EventWriter& writer) const;
  HttpResponse refusal(Exchange& exchange, const HttpRequest& request, const std::exception& error) const;

  serving::Service* service_;
  const ServerOptions* options_;
  ApiKeys keys_;  // The admin key is the last.
  std::optional<std::filesystem::path> admin_root_;
  std::timed_mutex admin_turns_;
  std::vector<std::string> allowed_hosts_;
  Admission admission_;
  serving::ResponseStore store_;
  std::vector<std::string_view> post_paths_ = api::post_paths();
  std::atomic<bool> refusing_ = false;
  std::atomic<bool> ending_ = false;
};

// For a request that the HTTP library has refused with `status`, which it calls `phrase`.
HttpResponse unreadable(const HttpRequest& request, int status, std::string_view phrase);

}  // namespace quire::server
