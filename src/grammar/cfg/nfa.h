// A network while it is being built, and the ways to add to it.
//
// It is built from the end. Each function takes the state `to` that follows its text, adds no edge to that
// state, and returns the state where its text begins. So a call in tail position leads straight to a return.
#pragma once

#include <span>
#include <vector>

#include "grammar/cfg/network.h"

namespace quire::grammar {

struct Nfa {
  static constexpr std::size_t kMostEdges = 4'000'000;

  struct Arc {
    int from;
    Network::Edge edge;
  };

  int add_state();
  void add_edge(int from, Network::Edge edge);

  void add_epsilon(int from, int to) { add_edge(from, {.to = to}); }

  // Extends the edge that was added last, if the range continues it.
  void add_bytes(int from, int first, int last, int to);

  // Of a new state with this one edge.
  int state_with(Network::Edge edge);

  Budget& budget;
  int start = 0;
  int states = 0;
  std::vector<Arc> arcs;
  std::vector<int> rule_starts;  // No edge leads to one.
  std::vector<Network::Countdown> countdowns;
  std::vector<std::vector<Token>> excluded;
};

// Has only the rules that `start` uses.
Nfa build_nfa(const Expression& start, const Rules& rules, Budget& budget);

// The UTF-8 of one character of `set`, which has none of ASCII.
int add_utf8(Nfa& nfa, const CharSet& set, int to);

// Free text begins at `root`, a state without edges, and trigger i leads to `after[i]`. Of triggers that end
// at the same byte, the longest counts.
void add_free_text(Nfa& nfa, const expr::FreeText& text, int root, std::span<const int> after, int to);

}  // namespace quire::grammar
