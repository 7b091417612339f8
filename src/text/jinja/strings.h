#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "text/jinja/render_limits.h"
#include "text/jinja/value.h"
#include "text/utf8.h"

// Python's string operations, on UTF-8 and within a rendering's limits.

namespace quire::jinja {

bool is_space(char32_t code);
std::string_view stripped(std::string_view text);

// These append the template's own bytes, a `part` of `source`, or all of it.
void append(MarkedText& text, std::string_view own);
void append(MarkedText& text, const MarkedText& source, std::string_view part);
inline void append(MarkedText& text, const MarkedText& source) { append(text, source, source.str()); }

// Appends what `rewrite(character, result)` adds to the string `result` for each character of `source`.
template <typename Rewrite>
void append_rewritten(MarkedText& text, const MarkedText& source, Rewrite rewrite) {
  spend_characters(source.memory_bytes());
  source.for_each_run(source.str(), [&](std::string_view run, bool quoted) {
    std::string result;
    for_each_character(run, [&](std::string_view character) {
      rewrite(character, result);
      check_text_size(text.memory_bytes() + result.size());
    });
    spend_bytes(result.size());
    text.append(result, quoted);
  });
}

// Like std::string_view::find, but in linear time whatever the texts.
std::size_t search(std::string_view text, std::string_view part);

std::size_t count_characters(std::string_view text);

// Markup: `value` if it is that, or else its text with the HTML escaped.
Value escape_html(const Value& value);

// What calls the method `name` of `self`, or undefined if strings have none here.
Value string_method(const Value& self, std::string_view name);

// Python's `pattern % values`.
Value percent_format(const Value& pattern, const Items& values);

}  // namespace quire::jinja
