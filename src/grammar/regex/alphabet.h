// Groups the characters that a regex does not tell apart, so that `\p{L}` costs no more than `a`.
#pragma once

#include <span>
#include <vector>

#include "grammar/regex/dfa.h"

namespace quire::grammar::regex {

// The number of a group. Groups are in the order of their first characters.
using Symbol = char32_t;
using SymbolSet = std::vector<CharRange>;  // Ascending, and apart from each other.

class Alphabet {
 public:
  Alphabet(std::span<const CharSet> sets, Budget& budget);

  Symbol size() const { return members_.size(); }
  const SymbolSet& symbols_of(int set) const { return symbols_[set]; }

  // Turns an automaton over symbols into one over characters.
  Dfa spell_out(const Dfa& dfa, Budget& budget) const;

 private:
  std::vector<CharSet> members_;    // By symbol.
  std::vector<SymbolSet> symbols_;  // By set.
};

}  // namespace quire::grammar::regex
