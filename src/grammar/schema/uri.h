// As much of RFC 3986 as names subschemas.
#pragma once

#include <string>
#include <string_view>

namespace quire::grammar {

struct SchemaUri {
  std::string resource;  // All before the `#`.
  std::string fragment;  // Percent-decoded.
};

// `base` has no fragment. It is empty for a document without a name.
SchemaUri resolve_uri(std::string_view base, std::string_view reference);

}  // namespace quire::grammar
