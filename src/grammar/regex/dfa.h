// Regular languages over Unicode scalar values, as deterministic automata.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/budget.h"
#include "grammar/regex/char_set.h"

namespace quire::grammar {

// State 0 is the start. Every state can be reached and can reach an accepting one, so the empty language has
// no state at all.
struct Dfa {
  static constexpr int kDead = -1;

  struct Edge {
    char32_t first;
    char32_t last;
    int to;
  };

  std::vector<Edge> edges;      // By state, then ascending. None covers a surrogate.
  std::vector<int> first_edge;  // Of each state, and then the number of edges.
  std::vector<bool> accepts;

  int states() const { return static_cast<int>(accepts.size()); }
  bool is_empty() const { return accepts.empty(); }

  std::span<const Edge> edges_of(int state) const {
    return {edges.data() + first_edge[state], edges.data() + first_edge[state + 1]};
  }

  int next(int state, char32_t character) const;  // Or kDead.
  bool matches(std::string_view utf8) const;
  bool accepts_all_from(int state) const;  // It accepts, and every character leads back to it.
};

using DfaPtr = std::shared_ptr<const Dfa>;

// All of these throw a Refusal if the automaton is too large.

const DfaPtr& any_text();  // It has one state. An operation with it gives back the other operand if it can.
DfaPtr one_of_texts(std::span<const std::string> utf8, Budget& budget);
DfaPtr with_length(const DfaPtr& language, int least, int most, Budget& budget);  // `most` may be INT_MAX.
DfaPtr intersection(const DfaPtr& a, const DfaPtr& b, Budget& budget);
DfaPtr difference(const DfaPtr& a, const DfaPtr& b, Budget& budget);
DfaPtr union_of(const DfaPtr& a, const DfaPtr& b, Budget& budget);

}  // namespace quire::grammar
