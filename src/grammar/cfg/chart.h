// An Earley recognizer whose sets are interned, with each item's origin as a set. So the sets are the states
// of a deterministic automaton that is built as it is used, and a step that has been taken before is a table
// lookup.
#pragma once

#include <cstdint>
#include <span>

#include "grammar/cfg/network.h"

namespace quire::grammar {

// For one thread. Every set but kDead can be completed to a whole text.
class Chart {
 public:
  using Set = std::int32_t;
  static constexpr Set kDead = 0;

  // An embedded text may begin here. Once it has ended, the parse goes on in `after`.
  struct Opening {
    int embedded;
    Set after;
  };

  // Both outlive it. New sets spend from `budget`, and too many in all are a Refusal.
  Chart(const Network& network, Budget& budget);

  Set start();
  Set next(Set set,
           std::uint8_t byte);  // Inline where it is a lookup: it runs for each node of a vocabulary.
  Set next_special(Set set, Token token);
  Set either(Set a, Set b);  // The parse that may be in one or the other.

  bool accepts(Set set) const;
  bool takes_input(Set set) const;  // Whether any byte or special token can follow, other than by an opening.
  bool has_openings(Set set) const;            // Inline.
  std::span<const Opening> openings(Set set);  // Valid as long as the chart.
};

}  // namespace quire::grammar
