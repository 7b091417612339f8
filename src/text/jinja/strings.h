#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

// Python's string operations, on UTF-8 and within a rendering's limits.

namespace quire::jinja {

bool is_space(char32_t code);
std::string_view stripped(std::string_view text);

void append(std::string& text, std::string_view more);

// Like std::string_view::find, but in linear time whatever the texts.
std::size_t search(std::string_view text, std::string_view part);

std::size_t count_characters(std::string_view text);
std::string escape_html(std::string_view text);

// What calls the method `name` of `self`, or undefined if strings have none here.
Value string_method(const Value& self, std::string_view name);

// Python's `pattern % values`.
std::string percent_format(std::string_view pattern, const Items& values);

}  // namespace quire::jinja
