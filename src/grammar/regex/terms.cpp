#include "grammar/regex/terms.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace quire::grammar::regex {
namespace {

constexpr int kConstant = -3;  // The node of kNothing and kAnything.

// How many options of its shape each is compared with. Pruning only saves states, so it may miss some.
constexpr std::size_t kMaxComparisons = 8;

}  // namespace

Terms::Terms(const Syntax& syntax, Budget& budget) : syntax_(syntax), budget_(budget) {
  for (const Term term : {kNothing, kAnything}) {
    forms_.number_of({kConstant, term, 0, 0});
    outlines_.push_back({shapes_.number_of({kConstant, term, 0}), 0});
  }
}

Form Terms::operator[](Term term) const {
  const auto [node, a, b, next] = forms_[term];
  return {node, a, b, next};
}

Term Terms::sequence(int node, int from, Term next) {
  const Node& syntax = syntax_.nodes[node];
  if (from == std::ssize(syntax.children) || (next == kAnything && from >= syntax.optional_from)) return next;
  return make({node, from, 0, next});
}

Term Terms::repeat(int node, int min, int max, Term next) {
  if (max == 0 || (next == kAnything && min == 0)) return next;
  return make({node, min, next == kAnything ? kUnbounded : max, next});
}

Term Terms::either(std::span<const Term> terms) {
  if (terms.size() == 1) return terms.front();
  options_.clear();
  for (const Term term : terms) {
    if (term == kAnything) return kAnything;
    for_each_option(term, [&](Term option) {
      budget_.spend(3);
      options_.push_back(option);
    });
  }
  if (options_.empty()) return kNothing;
  prune_options();
  std::ranges::sort(options_, std::greater());
  Term list = options_.front();
  for (const Term option : std::span(options_).subspan(1)) list = make({Form::kEither, option, 0, list});
  return list;
}

Term Terms::either(Term a, Term b) {
  if (a == kNothing || a == b) return b;
  return b == kNothing ? a : either(std::array{a, b});
}

Term Terms::unless(Term term, Term forbidden) {
  if (forbidden == kNothing) return term;
  if (forbidden == kAnything || term == kNothing) return kNothing;
  const Form form = (*this)[term];
  if (form.node == Form::kUnless) return unless(form.next, either(form.a, forbidden));
  if (form.node != Form::kEither) return make({Form::kUnless, forbidden, 0, term});
  std::vector<Term> options;
  for_each_option(term, [&](Term option) { options.push_back(unless(option, forbidden)); });
  return either(options);
}

Term Terms::make(Form form) {
  budget_.spend(2);
  const Term term = forms_.number_of({form.node, form.a, form.b, form.next});
  if (term < std::ssize(outlines_)) return term;
  budget_.spend(10);
  Outline outline = outlines_[form.next];
  if (form.node != Form::kEither)  // A list is never an option, so it needs no shape.
    outline.shape = shapes_.number_of({form.node, is_repeat(form) ? 0 : form.a, outline.shape});
  if (is_repeat(form)) outline.slack += form.b - form.a;
  outlines_.push_back(outline);
  return term;
}

bool Terms::is_repeat(Form form) const {
  return form.node >= 0 && syntax_.nodes[form.node].kind == Node::Kind::kRepeat;
}

// Of two terms of one shape.
bool Terms::covers(Term wide, Term narrow) const {
  for (; wide != narrow; wide = (*this)[wide].next, narrow = (*this)[narrow].next) {
    budget_.spend();
    if ((*this)[wide].a > (*this)[narrow].a || (*this)[wide].b < (*this)[narrow].b) return false;
  }
  return true;
}

// Makes `kept` stand for both terms if one term can, as `x{1,3}` does for `x{1,2}` and `x{3}`.
bool Terms::absorb(Term& kept, Term other) {
  if (covers(kept, other)) return true;
  const Form x = (*this)[kept];
  const Form y = (*this)[other];
  if (!is_repeat(x) || x.next != y.next || std::max(x.a, y.a) - 1 > std::min(x.b, y.b)) return false;
  kept = repeat(x.node, std::min(x.a, y.a), std::max(x.b, y.b), x.next);
  return true;
}

// Without this, a search for `a[a-z]{0,50}!` would remember every `a` among the last fifty characters.
void Terms::prune_options() {
  std::ranges::sort(options_, {}, [&](Term term) {
    return std::tuple(outlines_[term].shape, -outlines_[term].slack, term);
  });
  options_.erase(std::ranges::unique(options_).begin(), options_.end());
  std::size_t kept = 0;
  std::size_t first_of_shape = 0;
  for (const Term option : options_) {
    if (outlines_[option].shape != outlines_[options_[first_of_shape]].shape) first_of_shape = kept;
    const std::size_t end = std::min(kept, first_of_shape + kMaxComparisons);
    std::size_t rival = first_of_shape;
    while (rival < end && !absorb(options_[rival], option)) ++rival;
    if (rival == end) options_[kept++] = option;
  }
  options_.resize(kept);
}

}  // namespace quire::grammar::regex
