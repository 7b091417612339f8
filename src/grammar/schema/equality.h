#pragma once

#include <string>

#include "base/json.h"
#include "grammar/budget.h"

namespace quire::grammar {

// The same for values that are_equal(), and for no others except integers that round to the same double.
std::string equality_key(const Json& value, Budget& budget);

}  // namespace quire::grammar
