// An Earley recognizer whose sets are interned, and hold no positions (see closure.h). So the sets are the
// states of a deterministic automaton that is built as it is used, and a step that has been taken before is a
// table lookup.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "grammar/cfg/closure.h"
#include "grammar/cfg/network.h"

namespace quire::grammar {

// For one thread. Every set but kDead can be completed to a whole text.
class Chart {
 public:
  using Set = std::int32_t;
  static constexpr Set kDead = 0;
  static constexpr std::size_t kMostBytes = 64 << 20;

  // An embedded text may begin here. Once it has ended, the parse goes on in `after`.
  struct Opening {
    int embedded;
    Set after;
  };

  // Both outlive it. New sets spend from `budget`, and too many in all are a Refusal.
  Chart(const Network& network, Budget& budget);

  Set start();

  // It runs for each node of a vocabulary.
  Set next(Set set, std::uint8_t byte) {
    const Set known = rows_[facts_[set].row + network_.byte_class[byte]];
    return known != kUnknown ? known : scan(set, byte);
  }

  Set next_special(Set set, Token token);
  Set either(Set a, Set b);  // The parse that may be in one or the other.

  bool accepts(Set set) const { return facts_[set].accepts; }
  // Whether any byte or special token can follow, other than by an opening.
  bool takes_input(Set set) const { return facts_[set].takes_input; }
  bool has_openings(Set set) const { return facts_[set].has_openings; }
  std::span<const Opening> openings(Set set);  // Valid as long as the chart.

  int sets() const { return sets_.size(); }  // They are numbered from 0.
  std::size_t memory_bytes() const;

 private:
  static constexpr Set kUnknown = -1;
  // Rows are only a cache, and are all dropped when they have this many entries.
  static constexpr std::size_t kMostRowEntries = 4 << 20;

  struct Facts {
    int row =
        0;  // Its offset in rows_. Sets that have not been left yet share the first, which stays unknown.
    bool accepts = false;
    bool takes_input = false;
    bool has_openings = false;
  };

  Set scan(Set set, std::uint8_t byte);
  int row_of(Set set);
  Set close_items();
  Set intern_items();

  template <class Visit>
  void for_each_edge(Set set, Visit visit);

  const Network& network_;
  Budget& budget_;
  Closure closure_;
  Interner<Item> sets_;  // Each ascending, with only the items that wait for input or its end.
  std::vector<Facts> facts_;
  std::vector<Set> rows_;  // The next set, by row and byte class.
  std::unordered_map<Set, std::vector<Opening>> openings_;
  std::size_t opening_bytes_ = 0;
  std::vector<Item> items_;  // Of the set in progress.
};

}  // namespace quire::grammar
