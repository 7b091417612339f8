// Regular expressions as ECMA-262 reads them, over code points.
#pragma once

#include <string_view>

#include "grammar/regex/dfa.h"

namespace quire::grammar {

enum class Match {
  kAnywhere,  // As a schema's `pattern`.
  kWhole,     // As a request's `regex`, in which `.` also matches a newline.
};

// Throws a Refusal with the cause and its offset.
DfaPtr compile_regex(std::string_view pattern, Match match, Budget& budget);

}  // namespace quire::grammar
