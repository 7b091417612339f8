#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "grammar/budget.h"
#include "grammar/schema/formula.h"

namespace quire::grammar {

// Of All, Any, ExactlyOne and Not within each other, so that a formula's users may recurse over them.
inline constexpr int kMaxTermDepth = 100;

// Collects terms in any order, and makes a Formula of them that keeps its promises.
class FormulaBuilder {
 public:
  FormulaBuilder(Unenforceable unenforceable, Budget& budget);

  TermId add(Term term, const std::string& place);

  // Gives a term its meaning after others have come to refer to it.
  void define(TermId id, Term term) { formula_.terms[id] = std::move(term); }

  // Throws the Refusal, or with kIgnore gives an unknown term: one that may hold for any value, or not.
  TermId unenforceable(const std::string& place, std::string_view cause);

  // The formula holds for every value for which some meaning of the unknown terms would make it hold.
  Formula finish(TermId root) &&;

 private:
  void make_unknown(TermId id, std::string_view cause);
  std::vector<TermId> simplify_in_place();
  TermId simplified(TermId id);
  std::vector<bool> find_uncertain();
  void approximate();

  Unenforceable unenforceable_;
  Budget& budget_;
  Formula formula_;
  std::vector<bool> is_unknown_;  // For each term.
};

}  // namespace quire::grammar
