// Earley's prediction and completion.
//
// An item's origin is not a position. It is the set of callers that its rule returns to, which is all that
// completion needs of a position, and is interned. So items in the same nesting are equal wherever in the
// text they began. The origins form a graph-structured stack, whose only cycles are loops at one origin, as
// rules that are left-recursive through each other share theirs.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "grammar/cfg/interner.h"
#include "grammar/cfg/network.h"

namespace quire::grammar {

struct Item {
  static constexpr int kOutside = 0;  // The origin of what is in no rule.

  int state;
  int origin;

  bool operator==(const Item&) const = default;
  auto operator<=>(const Item& other) const {
    return std::pair(origin, state) <=> std::pair(other.origin, other.state);
  }
};

class Closure {
 public:
  // Of one closure, with those that only pass through. It also bounds the callers of one origin.
  static constexpr int kMostItems = 500'000;

  Closure(const Network& network, Budget& budget);

  // Replaces the items with all that follow from them and wait for input or its end, ascending.
  void close(std::vector<Item>& items);

  std::size_t memory_bytes() const;

 private:
  struct Caller {
    static constexpr int kSelf = -1;  // As `then.origin`: the origin that has this caller.

    int rule;   // That it called.
    Item then;  // Where it goes on.

    auto operator<=>(const Caller&) const = default;
  };

  // Until a closure is complete, the origin of what it predicts is the negated component of the rule.
  int pending_origin(int rule) const { return -network_.rules[rule].component; }
  static bool is_pending(int origin) { return origin < 0; }

  void add(Item item);
  bool expand(Item item);  // Whether it waits.
  void settle_origins();
  void add_caller(Caller caller);
  void drop_subsumed_callers();
  int intern_callers();
  int settled(int origin) const;

  template <class Visit>
  void for_each_return(int rule, int origin, Visit visit);

  const Network& network_;
  Budget& budget_;
  Interner<Caller> origins_;  // Each ascending.

  // Of the closure in progress.
  Interner<Item> seen_;  // Each a list of one.
  std::vector<Caller> calls_;
  std::vector<std::pair<int, int>> settled_;  // Pending origins, ascending, with what they became.
  std::vector<Caller> callers_;               // Of the origin in progress.
  std::vector<Caller> folded_;
  Interner<int> returning_;  // The rules that a tail call returns through, each a list of one.
};

}  // namespace quire::grammar
