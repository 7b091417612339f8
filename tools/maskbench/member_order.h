#pragma once

#include "base/json.h"
#include "grammar/schema/formula.h"

namespace quire::maskbench {

// The same value, with the members of each object in the order of `properties`, then of `required`, and then
// the others. Of several alternatives, it follows one that the value satisfies and that lists the most of its
// members.
Json in_schema_order(const Json& value, const grammar::Formula& formula);

}  // namespace quire::maskbench
