// Each adds a grammar's rules and returns a call of its start. A Refusal has the line and the cause.
#pragma once

#include <string_view>

#include "grammar/cfg/expression.h"

namespace quire::grammar {

Expression read_gbnf(std::string_view text, Rules& rules, Budget& budget);
Expression read_lark(std::string_view text, Rules& rules, Budget& budget);

}  // namespace quire::grammar
