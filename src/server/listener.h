#pragma once

#include <memory>
#include <string>

#include "server/routes.h"
#include "server/server.h"

namespace quire::server {

// The port and its connections, each on a thread of its own.
class Listener {
 public:
  // Takes the port. Connections wait until start().
  explicit Listener(const ServerOptions& options);
  ~Listener();

  const std::string& url() const;
  bool is_on_loopback() const;

  // `routes` is in use until stop() returns.
  void start(Routes& routes);
  bool has_failed() const;

  // To be called now and then.
  void end_overdue_connections();

  // Cuts all connections off, and waits for their threads.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace quire::server
