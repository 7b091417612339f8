#include "grammar/regex/derivatives.h"

#include <algorithm>

namespace quire::grammar::regex {

using Kind = Node::Kind;

bool Probe::is_in(const SymbolSet& set) {
  const auto range = std::ranges::lower_bound(set, symbol, {}, &CharRange::last);
  if (range == set.end()) return false;
  const bool inside = range->first <= symbol;
  last = std::min<Symbol>(last, inside ? range->last : range->first - 1);
  return inside;
}

Derivatives::Derivatives(const Syntax& syntax, const Alphabet& alphabet, Budget& budget)
    : syntax_(syntax),
      alphabet_(alphabet),
      budget_(budget),
      end_of_text_{{alphabet.size(), alphabet.size()}},
      terms_(syntax, budget) {}

Term Derivatives::derive(Term term, Probe& probe) {
  budget_.spend(2);
  if (term == kNothing || term == kAnything) return term;
  const Row row = row_of(term, probe.behind);
  const auto piece = std::ranges::lower_bound(pieces_.begin() + row.begin, pieces_.begin() + row.end,
                                              probe.symbol, {}, &Piece::last);
  probe.last = std::min(probe.last, piece->last);
  return piece->derivative;
}

Behind Derivatives::behind_after(Probe& probe) const {
  if (is_in(syntax_.word_set, probe)) return Behind::kWord;
  return is_in(syntax_.newline_set, probe) ? Behind::kNewline : Behind::kOther;
}

Derivatives::Row Derivatives::row_of(Term term, Behind behind) {
  std::vector<Row>& rows = rows_[static_cast<int>(behind)];
  if (term >= std::ssize(rows)) rows.resize(terms_.size());
  if (rows[term].end != 0) return rows[term];

  const auto base = std::ssize(open_pieces_);
  for (Symbol symbol = 0; symbol <= alphabet_.size();) {
    Probe next = probe(behind, symbol);
    const Term derivative = compute(term, next);
    if (symbol > 0 && open_pieces_.back().derivative == derivative) open_pieces_.pop_back();
    open_pieces_.push_back({next.last, derivative});
    symbol = next.last + 1;
  }
  rows[term].begin = static_cast<int>(pieces_.size());
  pieces_.insert(pieces_.end(), open_pieces_.begin() + base, open_pieces_.end());
  open_pieces_.resize(base);
  rows[term].end = static_cast<int>(pieces_.size());
  return rows[term];
}

Term Derivatives::compute(Term term, Probe& probe) {
  const auto [node, a, b, next] = terms_[term];
  const std::size_t base = found_.size();
  const auto add_derivative = [&](Term of, Term forbidden) {
    if (forbidden == kAnything) return;
    const Term derivative = terms_.unless(derive(of, probe), forbidden);
    if (derivative != kNothing) found_.push_back(derivative);
  };
  if (node == Form::kEither) {
    terms_.for_each_option(term, [&](Term option) { add_derivative(option, kNothing); });
  } else if (node == Form::kUnless) {
    add_derivative(next, derive(a, probe));
  } else if (syntax_.nodes[node].kind == Kind::kSequence) {
    add_derivative(next, enter_sequence(node, a, next, kNothing, probe));
  } else {
    add_derivative(next, enter_repeat(node, a, b, next, kNothing, probe));
  }
  const Term derivative = terms_.either(std::span(found_).subspan(base));
  found_.resize(base);
  return derivative;
}

Term Derivatives::enter(int node, Term next, Term forbidden, Probe& probe) {
  budget_.spend();
  const Node& syntax = syntax_.nodes[node];
  switch (syntax.kind) {
    case Kind::kChars:
      if (is_in(syntax.set, probe)) found_.push_back(terms_.unless(next, forbidden));
      return kAnything;
    case Kind::kSequence:
      return enter_sequence(node, 0, next, forbidden, probe);
    case Kind::kChoice:
      return enter_choice(node, next, forbidden, probe);
    case Kind::kRepeat:
      return enter_repeat(node, syntax.min, syntax.max, next, forbidden, probe);
    case Kind::kAhead:
    case Kind::kNotAhead: {
      const Term rest = derive(terms_.sequence(syntax.children.front(), 0, kAnything), probe);
      return syntax.kind == Kind::kAhead ? terms_.negation(rest) : rest;
    }
    default:
      return holds(syntax.kind, probe) ? kNothing : kAnything;
  }
}

Term Derivatives::enter_sequence(int node, int from, Term next, Term forbidden, Probe& probe) {
  const std::vector<int>& items = syntax_.nodes[node].children;
  Term failure = kNothing;
  for (int i = from; i < std::ssize(items); ++i) {
    const Term rest = terms_.sequence(node, i + 1, next);
    const Term item_failure = enter(items[i], rest, terms_.either(forbidden, failure), probe);
    if (item_failure == kAnything) return kAnything;
    failure = terms_.either(failure, item_failure);
  }
  return failure;
}

Term Derivatives::enter_choice(int node, Term next, Term forbidden, Probe& probe) {
  Term success = kNothing;
  for (const int option : syntax_.nodes[node].children)
    success = terms_.either(success, terms_.negation(enter(option, next, forbidden, probe)));
  return terms_.negation(success);
}

Term Derivatives::enter_repeat(int node, int min, int max, Term next, Term forbidden, Probe& probe) {
  if (max == 0) return kNothing;
  const int item = syntax_.nodes[node].children.front();
  const int max_left = max == kUnbounded ? max : max - 1;
  const Term failure =
      enter(item, terms_.repeat(node, std::max(min - 1, 0), max_left, next), forbidden, probe);
  // Where the item can match the empty text, it can do so as often as `min` asks.
  if (min > 1 && failure != kAnything)
    enter(item, terms_.repeat(node, 0, max_left, next), terms_.either(forbidden, failure), probe);
  return min == 0 ? kNothing : failure;
}

bool Derivatives::holds(Kind assertion, Probe& probe) const {
  switch (assertion) {
    case Kind::kTextStart:
      return probe.behind == Behind::kStart;
    case Kind::kLineStart:
      return probe.behind == Behind::kStart || probe.behind == Behind::kNewline;
    case Kind::kTextEnd:
      return probe.is_in(end_of_text_);
    case Kind::kLineEnd:
      return probe.is_in(end_of_text_) || is_in(syntax_.newline_set, probe);
    default: {
      const bool at_boundary = (probe.behind == Behind::kWord) != is_in(syntax_.word_set, probe);
      return at_boundary == (assertion == Kind::kWordBoundary);
    }
  }
}

bool Derivatives::is_in(int set, Probe& probe) const {
  return set != Syntax::kNoSet && probe.is_in(alphabet_.symbols_of(set));
}

}  // namespace quire::grammar::regex
