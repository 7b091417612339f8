// A grammar as an automaton over bytes and special tokens for each rule.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "grammar/cfg/expression.h"

namespace quire::grammar {

struct Network {
  enum class Kind : std::uint8_t {
    // These read no input.
    kEpsilon,
    kIfNullable,  // Of rule `label`. Trimming makes it an epsilon or removes it.
    kCall,        // A text of rule `label` that is not empty.
    kReturn,      // From rule `label`. It is the only edge of its state, and has no target.
    // These wait for input, or for its end.
    kAccept,  // It has no target.
    kBytes,
    kSpecial,       // The token `label`.
    kOtherSpecial,  // Any special token but excluded[label].
    kEmbedded,      // The embedded text `label`.
  };

  struct Edge {
    Kind kind = Kind::kEpsilon;
    std::uint8_t first = 0;  // Of kBytes.
    std::uint8_t last = 0;
    int label = 0;
    int to = 0;
  };

  struct Rule {
    int start = 0;
    // Rules that are left-recursive through each other share it. A rule can begin with a call of another
    // only if that one's component is the same or lower.
    int component = 0;
  };

  // The states of a counted repeat from which it may end. Each allows one more round than the one before it.
  struct Countdown {
    int first = 0;
    int last = 0;
  };

  int start = 0;                               // Outside all rules.
  std::vector<Edge> edges;                     // By state, then by kind.
  std::vector<int> first_edge;                 // Of each state, and then the number of edges.
  std::vector<Rule> rules;                     // Not numbered as the grammar's.
  std::vector<Countdown> countdowns;           // Ascending.
  std::vector<std::vector<Token>> excluded;    // Each ascending.
  std::array<std::uint8_t, 256> byte_class{};  // Ascending. No edge tells two bytes of a class apart.

  std::span<const Edge> edges_of(int state) const {
    return {edges.data() + first_edge[state], edges.data() + first_edge[state + 1]};
  }
};

// It has only states from which the text can be completed. Throws a Refusal if no text matches.
std::shared_ptr<const Network> build_network(const Expression& start, const Rules& rules, Budget& budget);

std::size_t memory_bytes(const Network& network);

}  // namespace quire::grammar
