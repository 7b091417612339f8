#pragma once

#include <string_view>

#include "grammar/regex/dfa.h"

namespace quire::grammar {

struct Format {
  DfaPtr language;
  int max_length;  // In code points, or INT_MAX.
};

// Null for a `format` that says nothing of the text. Each is compiled once for the process.
const Format* find_format(std::string_view name);

}  // namespace quire::grammar
