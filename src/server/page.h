// The web page's files, which the build embeds from the folder page/.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

namespace quire::server {

struct PageFile {
  const char* content_type;
  std::string_view bytes;
};

// For "/" and "/page/NAME". These hold no data, so they need no key.
std::optional<PageFile> find_page_file(std::string_view path);

constexpr std::string_view kPageStatePath = "/page/state";

// The browser runs only our own files, talks only to this server, and lets no script turn text into HTML.
constexpr auto kPageHeaders = std::to_array<std::pair<const char*, const char*>>({
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
     "trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cache-Control", "no-store"},
});

}  // namespace quire::server
