#include "text/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

bool is_printable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Appends an escape like \n if `meanings` holds the character. `letters` is what follows the backslash.
bool append_short_escape(std::string& text, std::string_view character, std::string_view meanings,
                         std::string_view letters) {
  const std::size_t place = meanings.find(character[0]);
  if (place != std::string_view::npos) text += {'\\', letters[place]};
  return place != std::string_view::npos;
}

void append_python_string(MarkedText& result, const MarkedText& source) {
  const std::string_view content = source.str();
  const bool has_only_apostrophes =
      content.find('\'') != std::string_view::npos && content.find('"') == std::string_view::npos;
  const std::string quote = has_only_apostrophes ? "\"" : "'";
  const std::string meanings = "\n\r\t\\" + quote;
  const std::string letters = "nrt\\" + quote;
  append(result, quote);
  append_rewritten(result, source, [&](std::string_view character, std::string& text) {
    const std::uint32_t code = code_point(character);
    if (append_short_escape(text, character, meanings, letters)) return;
    if (is_printable(code)) {
      text += character;
    } else if (code <= 0xFF) {
      text += fmt::format("\\x{:02x}", code);
    } else {
      text += code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  });
  append(result, quote);
}

void append_json_string(MarkedText& result, const MarkedText& source, bool ensure_ascii) {
  append(result, "\"");
  append_rewritten(result, source, [&](std::string_view character, std::string& text) {
    const std::uint32_t code = code_point(character);
    if (append_short_escape(text, character, "\b\f\n\r\t\\\"", "bfnrt\\\"")) return;
    if (code >= ' ' && (code < 0x7F || !ensure_ascii)) {
      text += character;
    } else if (code <= 0xFFFF) {
      text += fmt::format("\\u{:04x}", code);
    } else {
      text += fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    }
  });
  append(result, "\"");
}

// Python's repr().
void append_literal(MarkedText& text, const Value& value) {
  const char* separator = "";
  if (value.is(Value::kString)) {
    append_python_string(text, value.as_text());
  } else if (value.is(Value::kUndefined)) {
    append(text, "Undefined");
  } else if (value.is(Value::kNone)) {
    append(text, "None");
  } else if (value.is(Value::kBool)) {
    append(text, value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    append(text,
           value.is(Value::kFloat) ? float_text(value.as_float()) : fmt::format("{}", value.as_integer()));
  } else if (value.is(Value::kDict)) {
    append(text, "{");
    for (const auto& [key, item] : value.as_dict()) {
      append(text, std::exchange(separator, ", "));
      append_literal(text, key);
      append(text, ": ");
      append_literal(text, item);
    }
    append(text, "}");
  } else if (const bool is_list = value.is(SequenceKind::kList); is_list || value.is(SequenceKind::kTuple)) {
    append(text, is_list ? "[" : "(");
    for (const Value& item : value.as_items()) {
      append(text, std::exchange(separator, ", "));
      append_literal(text, item);
    }
    if (!is_list && value.as_items().size() == 1) append(text, ",");
    append(text, is_list ? "]" : ")");
  } else {
    fail("printing {} is not supported", value.type_name());
  }
}

std::string json_scalar(const Value& value) {
  if (value.is(Value::kNone)) return "null";
  if (value.is(Value::kBool)) return value.is_true() ? "true" : "false";
  if (!value.is_number()) value.refuse("something that JSON can hold");
  return replace_all(replace_all(to_text(value).str(), "nan", "NaN"), "inf", "Infinity");
}

void append_json(MarkedText& text, const Value& value, const JsonStyle& style, int level) {
  const auto new_line = [&](int indents) {
    if (!style.indent) return;
    append(text, "\n");
    for (int i = 0; i < indents; ++i) append(text, *style.indent);
  };
  const auto append_all = [&](const auto& items, std::string_view brackets, const auto& append_item) {
    append(text, brackets.substr(0, 1));
    for (const auto& item : items) {
      if (&item != items.data()) append(text, style.item_separator);
      new_line(level + 1);
      append_item(item);
    }
    if (!items.empty()) new_line(level);
    append(text, brackets.substr(1));
  };

  if (value.is(Value::kString)) {
    append_json_string(text, value.as_text(), style.ensure_ascii);
  } else if (value.is(SequenceKind::kList) || value.is(SequenceKind::kTuple)) {
    append_all(value.as_items(), "[]", [&](const Value& item) { append_json(text, item, style, level + 1); });
  } else if (value.is(Value::kDict)) {
    Entries entries = value.as_dict();
    if (style.sort_keys) {
      std::ranges::stable_sort(entries,
                               [](const auto& a, const auto& b) { return compare("<", a.first, b.first); });
    }
    append_all(entries, "{}", [&](const auto& entry) {
      const Value& key = entry.first;
      append_json_string(text, key.is(Value::kString) ? key.as_text() : MarkedText(json_scalar(key)),
                         style.ensure_ascii);
      append(text, style.key_separator);
      append_json(text, entry.second, style, level + 1);
    });
  } else {
    append(text, json_scalar(value));
  }
}

}  // namespace

void append_text(MarkedText& text, const Value& value) {
  if (value.is(Value::kString)) {
    append(text, value.as_text());
  } else if (!value.is(Value::kUndefined)) {
    append_literal(text, value);
  }
}

MarkedText to_text(const Value& value) {
  MarkedText text;
  append_text(text, value);
  return text;
}

MarkedText to_json(const Value& value, const JsonStyle& style) {
  MarkedText text;
  append_json(text, value, style, 0);
  return text;
}

}  // namespace quire::jinja
