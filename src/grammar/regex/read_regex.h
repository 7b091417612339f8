// A regex as part of a grammar.
#pragma once

#include <string_view>

#include "grammar/cfg/expression.h"

namespace quire::grammar {

// The language of compile_regex with Match::kWhole, but it takes more: a pattern whose DFA is large, such as
// `.{0,500}END.{0,500}`, stays nondeterministic unless it has assertions other than its outer anchors.
Expression read_regex(std::string_view pattern, Budget& budget);

}  // namespace quire::grammar
