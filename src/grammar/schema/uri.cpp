#include "grammar/schema/uri.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

namespace quire::grammar {
namespace {

// Each part keeps its punctuation, so that they add up to the whole.
struct UriParts {
  std::string_view scheme;
  std::string_view authority;
  std::string_view path;
  std::string_view query;

  explicit UriParts(std::string_view uri) {
    const auto take = [&](std::size_t bytes) {
      const std::string_view part = uri.substr(0, bytes);
      uri.remove_prefix(part.size());
      return part;
    };
    const std::size_t mark = uri.find_first_of(":/?");
    if (mark != std::string_view::npos && uri[mark] == ':') scheme = take(mark + 1);
    if (uri.starts_with("//")) authority = take(uri.find_first_of("/?", 2));
    path = take(uri.find('?'));
    query = uri;
  }
};

std::string resolve_resource(std::string_view base_uri, std::string_view reference) {
  if (reference.empty()) return std::string(base_uri);
  const UriParts base(base_uri);
  UriParts uri(reference);
  std::string path(uri.path);
  if (uri.scheme.empty()) {
    uri.scheme = base.scheme;
    if (uri.authority.empty()) {
      uri.authority = base.authority;
      if (path.empty()) {
        path = base.path;
      } else if (!path.starts_with('/')) {
        const bool is_bare_host = !base.authority.empty() && base.path.empty();
        path.insert(0, is_bare_host ? "/" : base.path.substr(0, base.path.rfind('/') + 1));
      }
    }
  }
  path = std::filesystem::path(path).lexically_normal().string();
  return std::string(uri.scheme).append(uri.authority).append(path).append(uri.query);
}

// A `%` without two hex digits stands for itself.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%' && i + 2 < text.size()) {
      const char* const end = &text[i + 2] + 1;
      unsigned char escaped = 0;
      if (std::from_chars(&text[i + 1], end, escaped, 16).ptr == end) {
        byte = escaped;
        i += 2;
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

SchemaUri resolve_uri(std::string_view base, std::string_view reference) {
  const std::size_t mark = std::min(reference.find('#'), reference.size());
  SchemaUri uri;
  uri.resource = resolve_resource(base, reference.substr(0, mark));
  if (mark < reference.size()) uri.fragment = percent_decoded(reference.substr(mark + 1));
  return uri;
}

}  // namespace quire::grammar
