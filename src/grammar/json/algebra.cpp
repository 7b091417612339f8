// The nodes and the combinators. The keywords are in keywords.cpp.
#include "grammar/json/algebra.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace quire::grammar {
namespace {

using term::Kinds;

constexpr int kKinds = 7;

// A conjunction keeps this many alternatives, or as many as it is given, if that is more.
constexpr std::size_t kMostAlternatives = 48;

// Of keep(), from which no further node is expanded to see whether it is empty. With the formula's own limit
// on nesting, this bounds the stack.
constexpr int kDeepestLookAhead = 40;

template <typename Draft>
constexpr unsigned kKindOf = Kinds::kNumber;
template <>
constexpr unsigned kKindOf<TextDraft> = Kinds::kString;
template <>
constexpr unsigned kKindOf<ArrayDraft> = Kinds::kArray;
template <>
constexpr unsigned kKindOf<ObjectDraft> = Kinds::kObject;

unsigned kind_of_keyword(const Term& term) {
  if (const auto* size = std::get_if<term::Size>(&term)) return size->kind;
  if (std::holds_alternative<term::Number>(term)) return Kinds::kNumber;
  if (std::holds_alternative<term::Text>(term)) return Kinds::kString;
  const bool is_of_arrays = std::holds_alternative<term::Item>(term) ||
                            std::holds_alternative<term::Items>(term) ||
                            std::holds_alternative<term::UniqueItems>(term);
  return is_of_arrays ? Kinds::kArray : Kinds::kObject;
}

std::vector<Condition> conditions_of(std::span<const TermId> terms, bool holds) {
  std::vector<Condition> conditions;
  for (const TermId term : terms) conditions.push_back({term, holds});
  return conditions;
}

template <typename Draft>
void append(std::vector<Draft>& to, std::vector<Draft> more) {
  std::ranges::move(more, std::back_inserter(to));
}

}  // namespace

Algebra::Algebra(const Formula& formula, Budget& budget)
    : formula_(&formula),
      budget_(&budget),
      verdicts_(formula.terms.size() * kKinds),
      kinds_in_(formula.terms.size()) {
  nodes_.push_back({});
  nodes_.push_back({.conditions = {{kFalse}}});
}

NodeId Algebra::narrowed(NodeId node, Condition condition) {
  if (condition.term == kTrue || condition.term == kFalse) {
    return (condition.term == kTrue) == condition.holds ? node : kNothing;
  }
  std::vector<Condition> conditions = nodes_[node].conditions;
  budget_->spend(30 + 4 * std::ssize(conditions));
  if (node == kNothing || std::ranges::count(conditions, !condition) > 0) return kNothing;
  if (std::ranges::count(conditions, condition) > 0) return node;
  conditions.push_back(condition);
  std::vector<Condition> sorted = conditions;
  std::ranges::sort(sorted);
  const auto [entry, is_new] = node_ids_.try_emplace(std::move(sorted), nodes_.size());
  if (is_new) nodes_.push_back({std::move(conditions)});
  return entry->second;
}

const Drafts& Algebra::expand(NodeId id) {
  Node& node = nodes_[id];
  if (node.drafts) return *node.drafts;
  node.is_expanding = true;
  const int omissions_outside = std::exchange(omissions_, 0);
  Drafts drafts;
  for (const unsigned word : {Kinds::kNull, Kinds::kFalse, Kinds::kTrue}) {
    const auto holds = [&](Condition condition) { return verdict(condition, word) == Verdict::kAlways; };
    if (std::ranges::all_of(node.conditions, holds)) drafts.words |= word;
  }
  drafts.numbers = keep_all(List<NumberSet>(1), node.conditions);
  drafts.texts = keep_all(List<TextDraft>(1), node.conditions);
  drafts.arrays = keep_all(List<ArrayDraft>(1), node.conditions);
  drafts.objects = keep_all(List<ObjectDraft>(1), node.conditions);
  drafts.is_exact = std::exchange(omissions_, omissions_outside) == 0;
  node.is_expanding = false;
  return node.drafts.emplace(std::move(drafts));
}

bool Algebra::is_surely_empty(NodeId id) {
  if (id == kNothing) return true;
  if (const Node& node = nodes_[id]; !node.drafts && (node.is_expanding || depth_ > kDeepestLookAhead))
    return false;
  const Drafts& drafts = expand(id);
  return drafts.is_exact && drafts.words == 0 && drafts.numbers.empty() && drafts.texts.empty() &&
         drafts.arrays.empty() && drafts.objects.empty();
}

void Algebra::note_inexact(TermId term) {
  ++omissions_;
  if (!first_inexact_) first_inexact_ = term;
}

Algebra::Verdict Algebra::verdict(Condition condition, unsigned kind) {
  Verdict& known = verdicts_[condition.term * kKinds + std::countr_zero(kind)];
  if (known == Verdict::kUnknown) known = judge(formula_->terms[condition.term], kind);
  if (condition.holds || known == Verdict::kDepends) return known;
  return known == Verdict::kAlways ? Verdict::kNever : Verdict::kAlways;
}

Algebra::Verdict Algebra::judge(const Term& term, unsigned kind) {
  // Whether from `least` to `most` of the terms hold.
  const auto count_within = [&](const std::vector<TermId>& terms, std::size_t least, std::size_t most) {
    budget_->spend(std::ssize(terms));
    std::size_t surely = 0;
    std::size_t perhaps = 0;
    for (const TermId one : terms) {
      const Verdict own = verdict({one}, kind);
      surely += own == Verdict::kAlways;
      perhaps += own != Verdict::kNever;
    }
    if (surely > most || perhaps < least) return Verdict::kNever;
    return surely >= least && perhaps <= most ? Verdict::kAlways : Verdict::kDepends;
  };
  if (const auto* all = std::get_if<term::All>(&term))
    return count_within(all->terms, all->terms.size(), SIZE_MAX);
  if (const auto* any = std::get_if<term::Any>(&term)) return count_within(any->terms, 1, SIZE_MAX);
  if (const auto* one = std::get_if<term::ExactlyOne>(&term)) return count_within(one->terms, 1, 1);
  if (const auto* negation = std::get_if<term::Not>(&term)) return verdict({negation->term, false}, kind);
  if (const auto* kinds = std::get_if<Kinds>(&term))
    return kinds->kinds & kind ? Verdict::kAlways : Verdict::kNever;
  return kind_of_keyword(term) == kind ? Verdict::kDepends : Verdict::kAlways;
}

unsigned Algebra::kinds_mentioned(NodeId node) {
  unsigned kinds = 0;
  for (const Condition condition : nodes_[node].conditions)
    kinds |= condition.holds ? kinds_in(condition.term) : 0;
  return kinds;
}

// A branch that speaks of none leaves all open.
unsigned Algebra::kinds_in(TermId id) {
  constexpr unsigned kAll = (1U << kKinds) - 1;
  if (kinds_in_[id]) return *kinds_in_[id];
  const Term& term = formula_->terms[id];
  unsigned kinds = 0;
  const auto add = [&](const std::vector<TermId>& terms, unsigned for_none) {
    for (const TermId one : terms) kinds |= kinds_in(one) != 0 ? kinds_in(one) : for_none;
  };
  if (const auto* all = std::get_if<term::All>(&term)) {
    add(all->terms, 0);
  } else if (const auto* any = std::get_if<term::Any>(&term)) {
    add(any->terms, kAll);
  } else if (const auto* one = std::get_if<term::ExactlyOne>(&term)) {
    add(one->terms, kAll);
  } else if (const auto* listed = std::get_if<Kinds>(&term)) {
    kinds = listed->kinds;
  } else if (!std::holds_alternative<term::Not>(term)) {
    kinds = kind_of_keyword(term);
  }
  return kinds_in_[id].emplace(kinds);
}

template <typename Draft>
Algebra::List<Draft> Algebra::keep(Draft draft, Condition condition) {
  budget_->spend(10);
  List<Draft> kept;
  const Verdict known = verdict(condition, kKindOf<Draft>);
  if (known == Verdict::kNever) return kept;
  const Term& term = formula_->terms[condition.term];
  const auto* all = std::get_if<term::All>(&term);
  const auto* any = std::get_if<term::Any>(&term);
  const bool holds = condition.holds;
  ++depth_;
  // Most branches of a oneOf exclude each other, and then need not be taken apart.
  if (known == Verdict::kAlways || (all && !holds && surely_fails(draft, condition.term))) {
    kept.push_back(std::move(draft));
  } else if (holds ? all != nullptr : any != nullptr) {
    kept.push_back(std::move(draft));
    kept = keep_all(std::move(kept), conditions_of(all ? all->terms : any->terms, holds));
  } else if (all || any) {
    kept = keep_any(draft, conditions_of(all ? all->terms : any->terms, holds));
  } else if (const auto* one = std::get_if<term::ExactlyOne>(&term)) {
    kept = keep_exactly_one(draft, one->terms, holds);
  } else if (const auto* negation = std::get_if<term::Not>(&term)) {
    kept = keep(std::move(draft), {negation->term, !holds});
  } else {
    kept = keep_keyword(std::move(draft), condition);
  }
  --depth_;
  return kept;
}

template <typename Draft>
Algebra::List<Draft> Algebra::keep_all(List<Draft> drafts, std::span<const Condition> conditions) {
  budget_->spend(std::ssize(conditions));
  const auto is_never = [&](Condition one) { return verdict(one, kKindOf<Draft>) == Verdict::kNever; };
  if (std::ranges::any_of(conditions, is_never)) return {};
  for (const Condition condition : conditions) {
    if (drafts.empty() || verdict(condition, kKindOf<Draft>) == Verdict::kAlways) continue;
    drafts = split_each(std::move(drafts), condition.term,
                        [&](Draft draft) { return keep(std::move(draft), condition); });
  }
  return drafts;
}

// A missing member is the likeliest way to fail a schema, so those alternatives come first and are kept
// longest.
template <typename Draft>
Algebra::List<Draft> Algebra::keep_any(const Draft& draft, std::span<const Condition> conditions) {
  budget_->spend(2 * std::ssize(conditions));
  List<Draft> kept;
  for (const bool lacks_member : {true, false}) {
    for (const Condition condition : conditions) {
      const bool is_required = std::holds_alternative<term::Required>(formula_->terms[condition.term]);
      if ((is_required && !condition.holds) != lacks_member) continue;
      if (verdict(condition, kKindOf<Draft>) != Verdict::kNever) append(kept, keep(copy(draft), condition));
    }
  }
  return kept;
}

template <typename Draft>
Algebra::List<Draft> Algebra::keep_exactly_one(const Draft& draft, std::span<const TermId> terms,
                                               bool holds) {
  budget_->spend(std::ssize(terms));
  std::vector<TermId> possible;
  std::vector<List<Draft>> branches;
  for (const TermId term : terms) {
    const int omissions_before = omissions_;
    List<Draft> branch = keep(copy(draft), {term});
    if (branch.empty() && omissions_ == omissions_before) continue;
    possible.push_back(term);
    branches.push_back(std::move(branch));
  }
  List<Draft> kept;
  if (!holds) kept = keep_all(List<Draft>{copy(draft)}, conditions_of(possible, false));
  for (std::size_t index = 0; index < possible.size(); ++index) {
    if (holds) {
      std::vector<Condition> others = conditions_of(possible, false);
      others.erase(others.begin() + index);
      append(kept, keep_all(std::move(branches[index]), others));
    } else {
      const std::vector<Condition> later = conditions_of(std::span(possible).subspan(index + 1), true);
      for (const Draft& branch : branches[index]) append(kept, keep_any(branch, later));
    }
  }
  return kept;
}

template <typename Draft>
bool Algebra::surely_fails(const Draft& draft, TermId term) {
  const int omissions_before = omissions_;
  const bool is_empty = keep(copy(draft), {term}).empty();
  return std::exchange(omissions_, omissions_before) == omissions_before && is_empty;
}

// Over the limit, each draft keeps the same number of its first parts.
template <typename Draft, typename Split>
Algebra::List<Draft> Algebra::split_each(List<Draft> drafts, TermId cause, const Split& split) {
  if (drafts.size() == 1) return split(std::move(drafts.front()));
  std::vector<List<Draft>> parts;
  std::size_t limit = std::max(kMostAlternatives, drafts.size());
  for (Draft& draft : drafts) limit = std::max(limit, parts.emplace_back(split(std::move(draft))).size());
  List<Draft> kept;
  for (std::size_t round = 0; !parts.empty(); ++round) {
    std::erase_if(parts, [&](const List<Draft>& part) { return part.size() <= round; });
    if (!parts.empty() && kept.size() >= limit) {
      note_inexact(cause);
      break;
    }
    for (List<Draft>& part : parts) kept.push_back(std::move(part[round]));
  }
  return kept;
}

DfaPtr Algebra::language_of(Condition condition) {
  DfaPtr language = one_of_texts({}, *budget_);
  for (const TextDraft& draft : keep(TextDraft(), condition)) {
    language = union_of(language, with_length(draft.language, draft.least, draft.most, *budget_), *budget_);
  }
  return language;
}

std::vector<ArrayDraft> Algebra::place_witnesses(const ArrayDraft& draft) {
  List<ArrayDraft> placed{copy(draft)};
  placed[0].witnesses.clear();
  for (const ArrayDraft::Witness& witness : draft.witnesses) {
    note_inexact(witness.cause);
    placed = split_each(std::move(placed), witness.cause, [&](const ArrayDraft& one) {
      List<ArrayDraft> parts;
      if (!is_surely_empty(narrowed(one.rest, witness.value)))
        parts.emplace_back(copy(one)).witnesses.push_back(witness);
      for (int index = witness.first; index < std::ssize(one.prefix); ++index) {
        ArrayDraft part = copy(one);
        part.prefix[index] = narrowed(part.prefix[index], witness.value);
        part.least = std::max(part.least, index + 1);
        if (is_possible(part)) parts.push_back(std::move(part));
      }
      return parts;
    });
  }
  return placed;
}

std::vector<ObjectDraft> Algebra::place_witnesses(const ObjectDraft& draft) {
  List<ObjectDraft> placed{copy(draft)};
  placed[0].witnesses.clear();
  for (const ObjectDraft::Rule& witness : draft.witnesses) {
    note_inexact(witness.cause);
    placed = split_each(std::move(placed), witness.cause, [&](const ObjectDraft& one) {
      List<ObjectDraft> parts;
      for (ObjectDraft::Member member : one.members) {
        budget_->spend(std::ssize(name(member.name)));
        if (!witness.names->matches(name(member.name))) continue;
        member.value = narrowed(member.value, witness.value);
        member.is_required = true;
        add_changed(parts, one, member);
      }
      parts.emplace_back(copy(one)).witnesses.push_back(witness);
      return parts;
    });
  }
  return placed;
}

}  // namespace quire::grammar
