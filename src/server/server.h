// The HTTP server in front of api::Service.
#pragma once

#include <string>
#include <vector>

#include "api/service.h"
#include "server/cors.h"

namespace quire::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;                    // 0 picks a free one.
  std::vector<std::string> api_keys;  // They guard every route but /health, /metrics and the page's files.
  CorsOptions cors;
};

// Takes the port, loads the model, logs the URL, and serves until SIGINT or SIGTERM. If the engine fails, so
// does this, once the open requests have been told.
void serve(const api::ServiceOptions& service_options, const ServerOptions& options);

}  // namespace quire::server
