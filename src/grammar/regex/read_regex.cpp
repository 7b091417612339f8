#include "grammar/regex/read_regex.h"

#include <optional>

#include "grammar/regex/syntax.h"

namespace quire::grammar {
namespace {

// Masks are cheaper with a DFA, which is worth about 30 ms.
constexpr std::int64_t kStepsToDeterminize = 3'000'000;

// Whether a node can stand only at the start of the text, or only at its end.
struct Place {
  bool at_start = false;
  bool at_end = false;
};

// Nothing if the node has an assertion that may fail.
std::optional<Expression> expression_of(const regex::Syntax& syntax, int index, Place place, Budget& budget) {
  using enum regex::Node::Kind;
  const regex::Node& node = syntax.nodes[index];
  budget.spend(10);
  if (node.kind == kChars) {
    budget.spend(std::ssize(syntax.sets[node.set]));
    return expr::Chars{syntax.sets[node.set]};
  }
  if ((node.kind == kTextStart && place.at_start) || (node.kind == kTextEnd && place.at_end))
    return expr::Sequence{};
  if (node.kind != kSequence && node.kind != kChoice && node.kind != kRepeat) return std::nullopt;

  std::vector<Expression> parts;
  for (const int child : node.children) {
    Place inner = node.kind == kRepeat ? Place() : place;
    if (node.kind == kSequence) {
      inner.at_start &= child == node.children.front();
      inner.at_end &= child == node.children.back();
    }
    auto part = expression_of(syntax, child, inner, budget);
    if (!part) return std::nullopt;
    parts.push_back(std::move(*part));
  }
  if (node.kind == kSequence) return expr::Sequence{std::move(parts)};
  if (node.kind == kChoice) return expr::Choice{std::move(parts)};
  static_assert(regex::kUnbounded == expr::Repeat::kEndless);
  return expr::Repeat{std::move(parts), node.min, node.max};
}

}  // namespace

Expression read_regex(std::string_view pattern, Budget& budget) {
  const regex::Syntax syntax = regex::parse(pattern, Match::kWhole, budget);
  const int body = syntax.nodes[syntax.root].children.front();
  auto expression = expression_of(syntax, body, {.at_start = true, .at_end = true}, budget);
  if (!expression) return expr::Language{compile_regex(pattern, Match::kWhole, budget)};

  Budget attempt(kStepsToDeterminize, "");
  DfaPtr dfa;
  try {
    dfa = compile_regex(pattern, Match::kWhole, attempt);
  } catch (const OverBudget&) {
    budget.spend(attempt.spent());
    return std::move(*expression);
  }
  budget.spend(attempt.spent());
  return expr::Language{std::move(dfa)};
}

}  // namespace quire::grammar
