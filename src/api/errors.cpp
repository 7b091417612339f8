#include "api/errors.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace quire::api {
namespace {

const char* openai_type(int status) {
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

Json openai_error(const std::exception& error) {
  Json fields = {{"message", error.what()},
                 {"type", openai_type(status_of(error))},
                 {"param", nullptr},
                 {"code", nullptr}};
  if (const auto* refusal = dynamic_cast<const InvalidRequest*>(&error)) {
    if (!refusal->field().empty()) fields["param"] = refusal->field();
    if (!refusal->code().empty()) fields["code"] = refusal->code();
  }
  return {{"error", std::move(fields)}};
}

const char* anthropic_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 413) return "request_too_large";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "overloaded_error";
  return status < 500 ? "invalid_request_error" : "api_error";
}

Json anthropic_error(const std::exception& error) {
  std::string message = error.what();
  // Anthropic's errors have no code, so clients shorten a conversation when they see these words.
  const auto* refusal = dynamic_cast<const InvalidRequest*>(&error);
  if (refusal && refusal->code() == "context_length_exceeded") message.insert(0, "prompt is too long: ");
  return {{"type", "error"}, {"error", {{"type", anthropic_type(status_of(error))}, {"message", message}}}};
}

}  // namespace

int status_of(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const serving::StatusError*>(&error)) return refusal->status();
  return dynamic_cast<const InvalidRequest*>(&error) ? 400 : 500;
}

Json body_of(const std::exception& error, std::string_view path) {
  const Json body = path.starts_with("/v1/messages") ? anthropic_error(error) : openai_error(error);
  // A message may quote bytes that are not UTF-8, which a plain dump() would throw on.
  return Json::parse(to_text(body));
}

serving::StatusError unknown_path(std::string_view path) {
  return {404, fmt::format("The path {:.200} does not exist.", path), "", "unknown_url"};
}

}  // namespace quire::api
