#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace quire::jinja {

// Python's str(), except that undefined is empty.
void append_text(MarkedText& text, const Value& value);
MarkedText to_text(const Value& value);

// The options of Python's json.dumps().
struct JsonStyle {
  std::optional<MarkedText> indent;
  MarkedText item_separator, key_separator;
  bool ensure_ascii = false;
  bool sort_keys = false;
};

MarkedText to_json(const Value& value, const JsonStyle& style);

}  // namespace quire::jinja
