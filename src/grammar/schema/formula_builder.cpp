#include "grammar/schema/formula_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

namespace quire::grammar {
namespace {

// The terms that it applies to the same value.
std::span<TermId> operands_of(Term& term) {
  if (auto* all = std::get_if<term::All>(&term)) return all->terms;
  if (auto* any = std::get_if<term::Any>(&term)) return any->terms;
  if (auto* one = std::get_if<term::ExactlyOne>(&term)) return one->terms;
  if (auto* negation = std::get_if<term::Not>(&term)) return {&negation->term, 1};
  return {};
}

// Those, and the terms that it applies to items, members and names.
void for_each_subterm(Term& term, const auto& visit) {
  for (TermId& operand : operands_of(term)) visit(operand);
  if (auto* item = std::get_if<term::Item>(&term)) visit(item->value);
  if (auto* items = std::get_if<term::Items>(&term)) visit(items->value);
  if (auto* matching = std::get_if<term::MembersMatching>(&term)) visit(matching->value);
  if (auto* names = std::get_if<term::Names>(&term)) visit(names->name);
  if (auto* listed = std::get_if<term::Members>(&term)) {
    for (auto& member : listed->members) visit(member.second);
  }
}

}  // namespace

FormulaBuilder::FormulaBuilder(Unenforceable unenforceable, Budget& budget)
    : unenforceable_(unenforceable), budget_(budget) {
  add(term::All{}, "#");
  add(term::Any{}, "#");
}

TermId FormulaBuilder::add(Term term, const std::string& place) {
  budget_.spend(24 + std::ssize(place) / 8);
  formula_.terms.push_back(std::move(term));
  formula_.places.push_back(place);
  is_unknown_.push_back(false);
  return static_cast<TermId>(formula_.terms.size()) - 1;
}

TermId FormulaBuilder::unenforceable(const std::string& place, std::string_view cause) {
  budget_.spend(1000);  // It comes of an exception.
  const TermId id = add(term::All{}, place);
  make_unknown(id, cause);
  return id;
}

Formula FormulaBuilder::finish(TermId root) && {
  const std::vector<TermId> simplest = simplify_in_place();
  for (Term& term : formula_.terms) for_each_subterm(term, [&](TermId& id) { id = simplest[id]; });
  formula_.root = simplest[root];
  if (std::ranges::find(is_unknown_, true) != is_unknown_.end()) approximate();
  return std::move(formula_);
}

void FormulaBuilder::make_unknown(TermId id, std::string_view cause) {
  if (unenforceable_ == Unenforceable::kRefuse)
    throw Refusal(fmt::format("{}: {}", formula_.places[id], cause));
  formula_.terms[id] = term::All{};
  is_unknown_[id] = true;
}

// Visits operands before their terms, and ends cycles and deep nesting. Gives each term's simplest equal.
std::vector<TermId> FormulaBuilder::simplify_in_place() {
  constexpr TermId kUnseen = -1;
  constexpr TermId kOpen = -2;
  std::vector<TermId> simplest(formula_.terms.size(), kUnseen);
  std::vector<int> depths(formula_.terms.size());
  std::vector<std::pair<TermId, std::size_t>> open;  // With the number of its operands that are done.

  for (TermId start = 0; start < std::ssize(simplest); ++start) {
    if (simplest[start] == kUnseen) open.emplace_back(start, 0);
    while (!open.empty()) {
      budget_.spend();
      auto& [id, done] = open.back();
      simplest[id] = kOpen;
      const std::span<TermId> operands = operands_of(formula_.terms[id]);
      if (done >= operands.size()) {
        simplest[id] = simplified(id);
        if (simplest[id] == id && depths[id] > kMaxTermDepth) {
          make_unknown(
              id, fmt::format("subschemas of one value nest deeper than the limit of {}", kMaxTermDepth));
        }
        if (is_unknown_[id]) depths[id] = 0;
        open.pop_back();
      } else if (TermId& operand = operands[done]; simplest[operand] == kUnseen) {
        open.emplace_back(operand, 0);
      } else if (simplest[operand] == kOpen) {
        make_unknown(id, "the schema refers to itself with no item or member in between");
      } else {
        operand = simplest[operand];
        depths[id] = std::max(depths[id], depths[operand] + 1);
        ++done;
      }
    }
  }
  return simplest;
}

// Drops operands that change nothing. A term with one left is that one, so references add no depth.
TermId FormulaBuilder::simplified(TermId id) {
  if (is_unknown_[id]) return id;
  const auto without = [id](std::vector<TermId>& operands, TermId neutral) {
    std::erase(operands, neutral);
    if (operands.empty()) return neutral;
    return operands.size() == 1 ? operands.front() : id;
  };
  Term& term = formula_.terms[id];
  if (auto* all = std::get_if<term::All>(&term)) return without(all->terms, kTrue);
  if (auto* any = std::get_if<term::Any>(&term)) return without(any->terms, kFalse);
  if (auto* one = std::get_if<term::ExactlyOne>(&term)) return without(one->terms, kFalse);
  if (const auto* negation = std::get_if<term::Not>(&term)) {
    if (negation->term == kTrue) return kFalse;
    if (negation->term == kFalse) return kTrue;
  }
  return id;
}

// For each term, whether it is unknown or leads to one that is.
std::vector<bool> FormulaBuilder::find_uncertain() {
  std::vector<std::vector<TermId>> users(formula_.terms.size());
  std::vector<TermId> pending;
  for (TermId id = 0; id < std::ssize(users); ++id) {
    for_each_subterm(formula_.terms[id], [&](TermId subterm) { users[subterm].push_back(id); });
    if (is_unknown_[id]) pending.push_back(id);
  }
  std::vector<bool> is_uncertain = is_unknown_;
  while (!pending.empty()) {
    const TermId id = pending.back();
    pending.pop_back();
    for (const TermId user : users[id]) {
      budget_.spend(4);
      if (!is_uncertain[user]) pending.push_back(user);
      is_uncertain[user] = true;
    }
  }
  return is_uncertain;
}

// An uncertain term becomes its upper bound, which admits more, and gets a lower bound for Not to use.
void FormulaBuilder::approximate() {
  const std::vector<bool> is_uncertain = find_uncertain();
  const auto count = static_cast<TermId>(is_uncertain.size());
  std::vector<TermId> upper(count);
  std::vector<TermId> lower(count);
  for (TermId id = 0; id < count; ++id) {
    upper[id] = is_unknown_[id] ? kTrue : id;
    if (!is_uncertain[id]) {
      lower[id] = id;
    } else if (is_unknown_[id] || std::holds_alternative<term::ExactlyOne>(formula_.terms[id])) {
      lower[id] = kFalse;
    } else {
      lower[id] = add(formula_.terms[id], std::string(formula_.places[id]));
    }
  }
  for (TermId id = 0; id < count; ++id) {
    if (!is_uncertain[id]) continue;
    Term& term = formula_.terms[id];
    if (auto* one = std::get_if<term::ExactlyOne>(&term)) term = term::Any{std::move(one->terms)};
    const bool is_negation = std::holds_alternative<term::Not>(term);
    for_each_subterm(term, [&](TermId& subterm) { subterm = (is_negation ? lower : upper)[subterm]; });
    if (lower[id] == kFalse) continue;
    for_each_subterm(formula_.terms[lower[id]],
                     [&](TermId& subterm) { subterm = (is_negation ? upper : lower)[subterm]; });
  }
  formula_.root = upper[formula_.root];
}

}  // namespace quire::grammar
