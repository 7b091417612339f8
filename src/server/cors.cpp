#include "server/cors.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/error.h"
#include "serving/errors.h"

namespace quire::server {
namespace {

using List = std::vector<std::string>;

constexpr const char* kPreflightLifeSeconds = "600";

bool is_made_of(std::string_view text, std::string_view signs) {
  const auto fits = [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) || signs.find(c) != std::string_view::npos;
  };
  return !text.empty() && std::ranges::all_of(text, fits);
}

bool equal_but_for_case(std::string_view one, std::string_view other) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(one, other, {}, lower, lower);
}

bool allows(const List& list, std::string_view item) {
  return std::ranges::any_of(
      list, [&](const std::string& allowed) { return allowed == "*" || equal_but_for_case(allowed, item); });
}

void require(const List& list, std::string_view item, const char* flag) {
  if (allows(list, item)) return;
  throw InvalidRequest("", fmt::format("The server's {} does not list '{:.200}'.", flag, item));
}

// Each proxy may add to X-Forwarded-Host, and the first has the name that the browser used. A page of another
// origin cannot send that header: its preflight has none, and is refused.
bool was_sent_to(std::string_view origin, const HttpRequest& request) {
  const auto is_named_by = [&](const char* header) {
    const std::string hosts = request.header(header);
    const std::string host = hosts.substr(0, hosts.find_first_of(", "));
    return equal_but_for_case(origin, "http://" + host) || equal_but_for_case(origin, "https://" + host);
  };
  return is_named_by("Host") || is_named_by("X-Forwarded-Host");
}

}  // namespace

// A path, a last slash or a pattern would never match what a browser sends.
void check_origin(std::string_view text) {
  if (text == "*" || text == "null") return;
  const std::size_t cut = text.find("://");
  if (cut == std::string_view::npos || !is_made_of(text.substr(0, cut), "+-.") ||
      !is_made_of(text.substr(cut + 3), "-._:[]")) {
    fail("* or an origin such as https://example.com:8443, with no path, last slash or pattern");
  }
}

void check_http_token(std::string_view text) {
  if (!is_made_of(text, "!#$%&'*+-.^_`|~")) fail("* or one name, with no spaces or commas");
}

Headers cors_headers(const CorsOptions& options, const HttpRequest& request) {
  if (options.origins.empty()) return {};
  Headers headers = {{"Vary", "Origin"}};
  const std::string origin = request.header("Origin");
  if (origin.empty() || !allows(options.origins, origin)) return headers;

  // Browsers do not take a wildcard together with credentials.
  const bool is_wildcard = !options.credentials && std::ranges::count(options.origins, "*") != 0;
  headers.emplace_back("Access-Control-Allow-Origin", is_wildcard ? "*" : origin);
  headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
  if (options.credentials) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

// A proxy may rewrite Host, so the browser's own word comes first. It gives that only to HTTPS and loopback.
void refuse_foreign_page(const CorsOptions& options, const HttpRequest& request) {
  const std::string origin = request.header("Origin");
  if (origin.empty() || allows(options.origins, origin)) return;
  const std::string site = request.header("Sec-Fetch-Site");
  if (site.empty() ? was_sent_to(origin, request) : site == "same-origin") return;
  throw serving::StatusError(403,
                             fmt::format("The server's --allowed-origins does not list '{:.200}'.", origin),
                             "", "origin_not_allowed");
}

bool is_preflight(const CorsOptions& options, const HttpRequest& request) {
  return !options.origins.empty() && request.method == "OPTIONS" && !request.header("Origin").empty() &&
         !request.header("Access-Control-Request-Method").empty();
}

// What was asked for is named again, since a wildcard would not cover Authorization.
HttpResponse answer_preflight(const CorsOptions& options, const HttpRequest& request) {
  require(options.origins, request.header("Origin"), "--allowed-origins");
  const std::string method = request.header("Access-Control-Request-Method");
  require(options.methods, method, "--allowed-methods");
  HttpResponse response{.headers = {{"Access-Control-Allow-Methods", method},
                                    {"Access-Control-Max-Age", kPreflightLifeSeconds}}};

  std::string names = request.header("Access-Control-Request-Headers");
  std::erase_if(names, [](char c) { return c == ' ' || c == '\t'; });
  const List always_allowed = {"Accept", "Accept-Language", "Content-Language", "Content-Type"};
  for (const auto part : std::views::split(names, ',')) {
    const std::string name(part.begin(), part.end());
    if (!allows(always_allowed, name)) require(options.headers, name, "--allowed-headers");
  }
  if (!names.empty()) response.headers.emplace_back("Access-Control-Allow-Headers", names);
  return response;
}

}  // namespace quire::server
