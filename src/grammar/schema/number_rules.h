// The inside of a NumberSet. numbers.cpp makes it, and number_texts.cpp reads texts against it.
#pragma once

#include <optional>
#include <vector>

#include "grammar/schema/decimal.h"
#include "grammar/schema/numbers.h"

namespace quire::grammar {

struct Interval {
  Decimal first;
  Decimal last;
};

// Ascending, and apart from each other.
using Intervals = std::vector<Interval>;

// The absolute values of a set's numbers of one sign.
struct Magnitudes {
  Intervals intervals;
  std::optional<Step> step;
  std::vector<Step> banned_steps;  // Only with a step.

  // These two give the least that is no less than, or more than, a number that is not negative.
  std::optional<Decimal> first_from(Decimal number) const;
  std::optional<Decimal> first_above(Decimal number) const;
};

struct NumberSet::Rules {
  // What the keywords have said.
  Intervals intervals;
  std::optional<Step> step;
  std::vector<Step> banned_steps;
  bool is_digits_only = false;

  // What may be written, which is less where a double could not tell a member from its neighbours.
  Magnitudes positive;
  Magnitudes negative;
  bool is_exact = true;
};

}  // namespace quire::grammar
