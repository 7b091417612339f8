#include "server/hosts.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "serving/errors.h"

namespace quire::server {
namespace {

// In lower case, and without the port, an IPv6 address's brackets or a name's last dot.
std::string bare_host(std::string_view authority) {
  if (authority.starts_with('[')) {
    authority = authority.substr(1, authority.find(']') - 1);
  } else if (std::ranges::count(authority, ':') == 1) {
    authority = authority.substr(0, authority.find(':'));
  }
  if (authority.ends_with('.')) authority.remove_suffix(1);
  std::string host(authority);
  for (char& c : host) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return host;
}

bool is_address(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

// What Docker's and Podman's containers call their host. The public DNS has nothing under .internal.
bool is_host_of_containers(std::string_view host) {
  return host == "host.docker.internal" || host == "host.containers.internal";
}

}  // namespace

bool is_loopback(std::string_view host) {
  const std::string text(host);
  if (in_addr v4{}; inet_pton(AF_INET, text.c_str(), &v4) == 1)
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (in6_addr v6{}; inet_pton(AF_INET6, text.c_str(), &v6) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&v6) || (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET);
  }
  return host == "localhost" || host.ends_with(".localhost");  // RFC 6761.
}

void check_host_name(std::string_view text) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) || c == '-' || c == '.' || c == '_' || c == ':';
  };
  if (text == "*" || (!text.empty() && std::ranges::all_of(text, fits) && std::ranges::count(text, ':') != 1))
    return;
  fail("* or a name or address such as llm.example.com, with no scheme, port or pattern");
}

void check_host(std::string_view header, const std::vector<std::string>& allowed) {
  const std::string host = bare_host(header);
  // Rebinding needs a name. Probes and scrapes use an address, which is not known in advance.
  if (header.empty() || is_address(host) || is_loopback(host) || is_host_of_containers(host)) return;
  if (std::ranges::any_of(allowed,
                          [&](const std::string& name) { return name == "*" || bare_host(name) == host; }))
    return;
  throw serving::StatusError(403, fmt::format("The server's --allowed-hosts does not list '{:.200}'.", host),
                             "", "host_not_allowed");
}

}  // namespace quire::server
