#include "grammar/regex/regex.h"

#include <algorithm>

#include "grammar/regex/derivatives.h"
#include "grammar/regex/dfa_builder.h"

namespace quire::grammar {
namespace {

using regex::Behind;

// A pattern that blows up is refused by itself, before it has used up the budget of a whole schema.
constexpr int kMaxStates = 150'000;
constexpr std::int64_t kMaxSteps = 20'000'000;

// Over symbols. A state is a term and what came before.
Dfa explore(const regex::Syntax& syntax, const regex::Alphabet& alphabet, Budget& budget) {
  const std::int64_t spent_before = budget.spent();
  regex::Derivatives derivatives(syntax, alphabet, budget);
  Numbering<2> states;
  states.number_of({derivatives.start(), static_cast<int>(Behind::kStart)});
  DfaBuilder builder(budget);
  while (builder.states() < states.size()) {
    if (states.size() > kMaxStates)
      throw Refusal("the regex needs an automaton of more than " + std::to_string(kMaxStates) + " states");
    if (budget.spent() - spent_before > kMaxSteps)
      throw Refusal("the regex takes more than " + std::to_string(kMaxSteps) + " steps to compile");
    const auto [term, behind] = states[builder.states()];
    regex::Probe probe = derivatives.probe(static_cast<Behind>(behind), alphabet.size());
    builder.add_state(derivatives.derive(term, probe) == regex::kAnything);
    for (regex::Symbol symbol = 0; symbol < alphabet.size(); symbol = probe.last + 1) {
      probe = derivatives.probe(probe.behind, symbol);
      const regex::Term rest = derivatives.derive(term, probe);
      if (rest == regex::kNothing) continue;
      const int to = states.number_of({rest, static_cast<int>(derivatives.behind_after(probe))});
      builder.add_edge(symbol, std::min<regex::Symbol>(probe.last, alphabet.size() - 1), to);
    }
  }
  return std::move(builder).finish();
}

}  // namespace

DfaPtr compile_regex(std::string_view pattern, Match match, Budget& budget) {
  const regex::Syntax syntax = regex::parse(pattern, match, budget);
  const regex::Alphabet alphabet(syntax.sets, budget);
  return shared(alphabet.spell_out(minimized(explore(syntax, alphabet, budget), budget), budget));
}

}  // namespace quire::grammar
