// What regexes need of the Unicode database.
#pragma once

#include <string_view>

#include "grammar/budget.h"
#include "grammar/regex/char_set.h"

namespace quire::grammar::regex {

// The characters of `\p{name}`: a general category, a script or a binary property. Null if there is none of
// that name. Each is worked out once for the process.
const CharSet* find_property(std::string_view name, Budget& budget);

// With the characters that simple case folding makes equal to a member.
CharSet with_other_cases(const CharSet& set, Budget& budget);

}  // namespace quire::grammar::regex
