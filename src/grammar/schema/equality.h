#pragma once

#include <string>

#include "base/json.h"
#include "grammar/budget.h"

namespace quire::grammar {

// The same for values that are exactly equal, and for no others.
std::string equality_key(const Json& value, Budget& budget);

}  // namespace quire::grammar
