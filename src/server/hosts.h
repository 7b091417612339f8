// A web page can have its own name resolve to 127.0.0.1 (DNS rebinding). The browser then takes a server
// there for the page's own, and only the Host header gives the page away.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quire::server {

// Whether a name or an address, without a port or brackets, can only mean this machine's loopback interface.
bool is_loopback(std::string_view host);

// For the items of --allowed-hosts. Fails with what the text must be.
void check_host_name(std::string_view text);

// Throws StatusError unless the Host header is absent, is an IP address, is a name that no page's author
// can own, or is among `allowed`, where "*" is any.
void check_host(std::string_view header, const std::vector<std::string>& allowed);

}  // namespace quire::server
