#include "hub/retry.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace quire {
namespace {

using std::chrono::seconds;

constexpr int kMostBackoffSeconds = 8;

std::optional<unsigned> whole_number(std::string_view text) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// `key` is such as ";r=", and `policy` such as "api";r=0;t=55.
std::optional<unsigned> policy_parameter(std::string_view policy, std::string_view key) {
  const std::size_t start = policy.find(key);
  if (start == std::string_view::npos) return std::nullopt;
  policy.remove_prefix(start + key.size());
  return whole_number(policy.substr(0, policy.find(';')));
}

// The header lists policies, each with the requests that remain (r) and the seconds until they are renewed
// (t). It comes with every response, so only a policy that is used up counts.
std::optional<seconds> until_renewed(std::string header) {
  std::erase(header, ' ');
  std::optional<seconds> longest;
  for (std::size_t start = 0, end = 0; start < header.size(); start = end + 1) {
    end = std::min(header.find(',', start), header.size());
    const std::string_view policy = std::string_view(header).substr(start, end - start);
    const std::optional<unsigned> reset = policy_parameter(policy, ";t=");
    if (!reset || policy_parameter(policy, ";r=") != 0U) continue;
    longest = std::max(longest.value_or(seconds(0)), seconds(*reset) + seconds(1));  // It is rounded down.
  }
  return longest;
}

}  // namespace

// 501 and 505 say what a server can never do.
bool is_transient_status(int status) {
  return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505);
}

std::optional<seconds> wait_asked_for(int status, const std::string& retry_after, std::string_view rate_limit,
                                      std::time_t now) {
  if (const auto renewed = until_renewed(std::string(rate_limit)); renewed && status == 429) return renewed;
  if (const auto number = whole_number(retry_after)) return seconds(*number);
  const std::time_t date = curl_getdate(retry_after.c_str(), nullptr);
  return date > now ? std::optional(seconds(date - now)) : std::nullopt;
}

seconds Backoff::after(const TransientError& error) {
  if (retries_ == kRetries) throw TransientError(fmt::format("{} ({} tries)", error.what(), kRetries + 1));
  if (error.asked_wait > kLongestWait) {
    throw TransientError(
        fmt::format("{}; it asks to wait for {} s", error.what(), error.asked_wait->count()));
  }
  const seconds doubled(std::min(1 << retries_, kMostBackoffSeconds));
  ++retries_;
  return error.asked_wait.value_or(doubled);
}

}  // namespace quire
