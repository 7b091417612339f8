// The HTTP server in front of serving::Service.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/cors.h"

namespace quire::serving {
struct ModelOptions;
}

namespace quire::server {

inline constexpr int kDefaultWaiting = 1024;

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;                       // 0 picks a free one.
  std::vector<std::string> api_keys;     // They guard every route but /health, /metrics and the page's files.
  std::optional<std::string> admin_key;  // It opens the admin routes, and is an API key too.
  std::optional<std::filesystem::path> admin_root;
  CorsOptions cors;
  // Besides loopback's names. Empty: any, but none on a loopback port without keys.
  std::vector<std::string> allowed_hosts;
  std::optional<std::filesystem::path> ssl_certfile;
  std::optional<std::filesystem::path> ssl_keyfile;  // Unset: the key is in ssl_certfile.
  // Running or waiting, for each model. Unset: its max_num_seqs and kDefaultWaiting.
  std::optional<int> max_queued_requests;
  double step_timeout_seconds = 300;
  double shutdown_timeout_seconds = 25;  // Kubernetes allows 30 by default.
  bool access_log = true;
};

// Takes the port, loads the models, logs the URL, and serves until SIGINT, or until SIGTERM and the end of
// the open requests. If an engine fails, so does this, once the open requests have been told.
void serve(std::span<const serving::ModelOptions> models, const ServerOptions& options);

}  // namespace quire::server
