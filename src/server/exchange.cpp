#include "server/exchange.h"

#include <fmt/format.h>

#include "serving/served_model.h"

namespace quire::server {

std::string log_line(const Exchange& exchange) {
  constexpr std::size_t kMostQuotedBytes = 128;
  std::string line = fmt::format("id={} status={}", exchange.origin.id, exchange.status);
  const auto add_text = [&](const char* name, const std::string& text) {
    if (!text.empty()) line += fmt::format(" {}={:?}", name, text.substr(0, kMostQuotedBytes));
  };
  const auto add_seconds = [&](const char* name, std::optional<double> seconds) {
    if (seconds) line += fmt::format(" {}={:.3f}", name, *seconds);
  };
  add_text("method", exchange.method);
  add_text("path", exchange.path);
  add_text("client", exchange.client_address);
  add_text("client_id", exchange.client_id);
  if (exchange.key) line += fmt::format(" key={}", *exchange.key + 1);
  if (exchange.model) add_text("model", exchange.model->name());
  add_text("fault", exchange.fault);
  if (const serving::Account* account = exchange.reply ? exchange.reply->account() : nullptr) {
    line += fmt::format(" prompt_tokens={} cached_tokens={} output_tokens={}", account->usage.prompt_tokens,
                        account->usage.cached_tokens, account->usage.completion_tokens);
    add_seconds("queue_s", account->started_seconds);
    add_seconds("first_token_s", account->first_token_seconds);
  }
  const std::chrono::duration<double> total = std::chrono::steady_clock::now() - exchange.origin.arrival;
  add_seconds("total_s", total.count());
  return line;
}

}  // namespace quire::server
