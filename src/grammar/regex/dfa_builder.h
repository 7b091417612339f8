// Makes a Dfa state by state, and makes one minimal.
#pragma once

#include <cstddef>

#include "grammar/regex/dfa.h"

namespace quire::grammar {

inline constexpr int kMaxDfaStates = 1'000'000;
inline constexpr std::size_t kMaxDfaEdges = 4'000'000;

// Takes the states in the order of their numbers. Each must be reachable from state 0.
class DfaBuilder {
 public:
  explicit DfaBuilder(Budget& budget) : budget_(budget) {}

  int states() const { return dfa_.states(); }
  void add_state(bool accepts);

  // From the last state, in ascending order. `to` may be a state still to come, or kDead.
  void add_edge(char32_t first, char32_t last, int to);

  // Drops the states from which nothing is accepted.
  Dfa finish() &&;

 private:
  Budget& budget_;
  Dfa dfa_;
};

// The edges of an automaton by the state that they lead to.
class IncomingEdges {
 public:
  struct Edge {
    int from;
    int index;  // In Dfa::edges.
  };

  explicit IncomingEdges(const Dfa& dfa);

  std::span<const Edge> of(int state) const {
    return {edges_.data() + first_[state], edges_.data() + first_[state + 1]};
  }

 private:
  std::vector<Edge> edges_;
  std::vector<int> first_;
};

// The length of the shortest text that each state accepts, or INT_MAX.
std::vector<int> shortest_lengths(const Dfa& dfa, const IncomingEdges& incoming);

// With the fewest states, numbered breadth first, so that equal languages give equal automata.
Dfa minimized(const Dfa& dfa, Budget& budget);

// Gives any_text() itself for that automaton, so that operations take their shortcuts.
DfaPtr shared(Dfa dfa);

}  // namespace quire::grammar
