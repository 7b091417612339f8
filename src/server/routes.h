// What the server answers to each request.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "api/service.h"
#include "server/api_keys.h"
#include "server/http.h"
#include "server/server.h"

namespace quire::server {

inline constexpr std::size_t kMaxBodyBytes = std::size_t{32} << 20;

// Any number of threads may share one. A failure is a response like any other.
class Routes {
 public:
  Routes(api::Service& service, const ServerOptions& options);

  // Answers all that can be answered without reading a body. Nothing leaves the request to post().
  std::optional<HttpResponse> answer_head(const HttpRequest& request, std::size_t body_bytes) const;
  HttpResponse post(const HttpRequest& request) const;

  // The paths that take GET, but for the page's files. "{model}" is any name.
  static std::vector<std::string_view> get_paths();

  // Makes the open requests end with a 503.
  void stop() { stopping_ = true; }

  // Waits for the open requests to end by themselves, since closing cuts a stream off without a word.
  void drain() const;

 private:
  std::optional<HttpResponse> route(const HttpRequest& request, std::size_t body_bytes) const;
  HttpResponse run(const HttpRequest& request) const;

  api::Service* service_;
  ApiKeys keys_;
  CorsOptions cors_;
  std::vector<std::string_view> post_paths_ = api::Service::post_paths();
  std::shared_ptr<const void> open_requests_ = std::make_shared<char>();  // Each holds a copy.
  std::atomic<bool> stopping_ = false;
};

// For a request that the HTTP library has refused with `status`, which it calls `phrase`.
HttpResponse unreadable(const HttpRequest& request, int status, std::string_view phrase);

}  // namespace quire::server
