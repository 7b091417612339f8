#pragma once

#include <memory>
#include <optional>
#include <string>

#include "api/endpoints.h"
#include "server/admission.h"

namespace quire::server {

// One request, from its first byte to the last of its answer.
struct Exchange {
  serving::Origin origin;
  std::string method;
  std::string path;
  std::string client_address;
  std::string client_id;                  // Its X-Request-Id.
  std::optional<std::size_t> key;         // Which of the API keys it has.
  serving::ServedModel* model = nullptr;  // Null until its body has picked one.
  int status = 0;     // How it has ended, which for a stream may not be how it began. 0 if no request came.
  std::string fault;  // The code of its error. Messages can quote the request, so none is kept.
  bool is_routine = false;  // Not worth a line in the log, if it succeeds.

  std::optional<Admission::Ticket> ticket;
  std::unique_ptr<api::Reply> reply;
};

// One line of `name=value`. All that the client chose is quoted, escaped and cut short.
std::string log_line(const Exchange& exchange);

}  // namespace quire::server
