#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "grammar/schema/formula_builder.h"

namespace quire::grammar {

// The term of a `const` or an `enum`. Scalars share a term for each kind, and containers become structure.
TermId one_of_values(std::span<const Json> values, const std::string& place, FormulaBuilder& builder,
                     Budget& budget);

}  // namespace quire::grammar
