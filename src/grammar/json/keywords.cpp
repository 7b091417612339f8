// What each keyword, and its negation, makes of one alternative.
#include <fmt/format.h>

#include <algorithm>

#include "grammar/json/algebra.h"

namespace quire::grammar {
namespace {

template <typename Draft>
std::vector<Draft> only_if(bool is_possible, Draft draft) {
  std::vector<Draft> list;
  if (is_possible) list.push_back(std::move(draft));
  return list;
}

template <typename Draft>
std::vector<Draft> keep_size(const Draft& draft, const term::Size& size, bool holds) {
  std::vector<Draft> kept;
  const auto add = [&](int least, int most) {
    least = std::max(least, draft.least);
    most = std::min(most, draft.most);
    if (least > most) return;
    kept.push_back(draft);
    kept.back().least = least;
    kept.back().most = most;
  };
  if (holds) add(size.least, size.most);
  if (!holds) add(0, size.least - 1);
  if (!holds && size.most != kNoLimit) add(size.most + 1, kNoLimit);
  return kept;
}

}  // namespace

Algebra::List<NumberSet> Algebra::keep_keyword(NumberSet set, Condition condition) {
  try {
    set.keep(std::get<term::Number>(formula_->terms[condition.term]), condition.holds, *budget_);
  } catch (const OverBudget&) {
    throw;
  } catch (const Refusal& refusal) {
    throw Refusal(fmt::format("{:.200}: {}", formula_->places[condition.term], refusal.what()));
  }
  const bool is_empty = set.is_empty();
  if (is_empty && !set.is_exact()) note_inexact(condition.term);
  return only_if(!is_empty, std::move(set));
}

Algebra::List<TextDraft> Algebra::keep_keyword(TextDraft draft, Condition condition) {
  const Term& term = formula_->terms[condition.term];
  if (const auto* size = std::get_if<term::Size>(&term)) return keep_size(draft, *size, condition.holds);
  const auto combine = condition.holds ? intersection : difference;
  draft.language = combine(draft.language, std::get<term::Text>(term).language, *budget_);
  const bool is_empty = draft.language->is_empty();
  return only_if(!is_empty, std::move(draft));
}

Algebra::List<ArrayDraft> Algebra::keep_keyword(ArrayDraft draft, Condition condition) {
  const Term& term = formula_->terms[condition.term];
  const auto lengthen_prefix = [&](int items) {
    budget_->spend(std::max<std::int64_t>(items, std::ssize(draft.prefix)));
    if (items > std::ssize(draft.prefix)) draft.prefix.resize(items, draft.rest);
  };
  List<ArrayDraft> kept;
  if (const auto* size = std::get_if<term::Size>(&term)) {
    kept = keep_size(copy(draft), *size, condition.holds);
  } else if (const auto* item = std::get_if<term::Item>(&term)) {
    lengthen_prefix(item->index + 1);
    draft.prefix[item->index] = narrowed(draft.prefix[item->index], {item->value, condition.holds});
    if (!condition.holds) draft.least = std::max(draft.least, item->index + 1);
    kept.push_back(std::move(draft));
  } else if (const auto* items = std::get_if<term::Items>(&term); items && condition.holds) {
    lengthen_prefix(items->first);
    for (NodeId& node : std::span(draft.prefix).subspan(items->first)) node = narrowed(node, {items->value});
    draft.rest = narrowed(draft.rest, {items->value});
    kept.push_back(std::move(draft));
  } else if (items) {
    lengthen_prefix(items->first);
    draft.witnesses.push_back({items->first, {items->value, false}, condition.term});
    draft.least = std::max(draft.least, items->first + 1);
    kept = only_if(items->value != kTrue, std::move(draft));
  } else if (condition.holds) {
    draft.is_unique = true;
    kept.push_back(std::move(draft));
  } else if (!draft.is_unique && draft.most > 1) {
    note_inexact(condition.term);  // Nothing here can demand that two items are equal.
  }
  std::erase_if(kept, [&](const ArrayDraft& one) { return !is_possible(one); });
  return kept;
}

bool Algebra::is_possible(const ArrayDraft& draft) {
  const auto needed = std::span(draft.prefix).first(std::min<std::size_t>(draft.least, draft.prefix.size()));
  return draft.least <= draft.most &&
         std::ranges::none_of(needed, [&](NodeId node) { return is_surely_empty(node); }) &&
         (draft.least <= std::ssize(draft.prefix) || !is_surely_empty(draft.rest));
}

Algebra::List<ObjectDraft> Algebra::keep_keyword(ObjectDraft draft, Condition condition) {
  const Term& term = formula_->terms[condition.term];
  const bool holds = condition.holds;
  if (const auto* size = std::get_if<term::Size>(&term)) return keep_size(copy(draft), *size, holds);
  if (const auto* members = std::get_if<term::Members>(&term))
    return keep_members(std::move(draft), *members, condition);
  if (const auto* required = std::get_if<term::Required>(&term))
    return keep_required(std::move(draft), *required, holds);

  ObjectDraft::Rule rule;
  if (const auto* matching = std::get_if<term::MembersMatching>(&term)) {
    rule = {matching->names, {matching->value, holds}};
  } else if (const TermId name = std::get<term::Names>(term).name; holds) {
    rule = {difference(any_text(), language_of({name}), *budget_), {kFalse}};
  } else {
    rule = {language_of({name, false}), {kTrue}};
  }
  if (holds) return keep_rule(std::move(draft), rule);
  rule.cause = condition.term;
  draft.witnesses.push_back(rule);
  return only_if(!rule.names->is_empty() && !is_surely_empty(narrowed(kAnything, rule.value)),
                 std::move(draft));
}

Algebra::List<ObjectDraft> Algebra::keep_members(ObjectDraft draft, const term::Members& members,
                                                 Condition condition) {
  List<ObjectDraft> failing;
  for (int index = 0; const auto& [key, value] : members.members) {
    if (condition.holds) {
      ObjectDraft::Member& own = put(draft, member_or_new(draft, key));
      own.value = narrowed(own.value, {value});
      if (members.is_ordered && !own.place) own.place = {condition.term, index};
      if (!is_possible(own)) return {};
    } else {
      ObjectDraft::Member changed = member_or_new(draft, key);
      changed.value = narrowed(changed.value, {value, false});
      changed.is_required = true;
      add_changed(failing, draft, changed);
    }
    ++index;
  }
  return condition.holds ? only_if(true, std::move(draft)) : failing;
}

Algebra::List<ObjectDraft> Algebra::keep_required(ObjectDraft draft, const term::Required& required,
                                                  bool holds) {
  List<ObjectDraft> failing;
  for (const std::string& key : required.names) {
    if (holds) {
      ObjectDraft::Member& own = put(draft, member_or_new(draft, key));
      own.is_required = true;
      if (!is_possible(own)) return {};
    } else {
      ObjectDraft::Member changed = member_or_new(draft, key);
      if (std::exchange(changed.value, kNothing) == kNothing) return only_if(true, std::move(draft));
      add_changed(failing, draft, changed);
    }
  }
  return holds ? only_if(true, std::move(draft)) : failing;
}

Algebra::List<ObjectDraft> Algebra::keep_rule(ObjectDraft draft, const ObjectDraft::Rule& rule) {
  for (ObjectDraft::Member& own : draft.members) {
    budget_->spend(1 + std::ssize(name(own.name)));
    if (!rule.names->matches(name(own.name))) continue;
    own.value = narrowed(own.value, rule.value);
    if (!is_possible(own)) return {};
  }
  draft.rules.push_back(rule);
  return only_if(true, std::move(draft));
}

ObjectDraft::Member Algebra::member_or_new(const ObjectDraft& draft, const std::string& key) {
  budget_->spend(10 + std::ssize(key) * (1 + std::ssize(draft.rules)));
  const auto [entry, is_new] = name_ids_.try_emplace(key, names_.size());
  if (is_new) names_.push_back(&entry->first);
  const auto found = std::ranges::lower_bound(draft.members, entry->second, {}, &ObjectDraft::Member::name);
  if (found != draft.members.end() && found->name == entry->second) return *found;
  ObjectDraft::Member member{.name = entry->second};
  for (const ObjectDraft::Rule& rule : draft.rules) {
    if (rule.names->matches(key)) member.value = narrowed(member.value, rule.value);
  }
  return member;
}

ObjectDraft::Member& Algebra::put(ObjectDraft& draft, const ObjectDraft::Member& member) {
  const auto place = std::ranges::lower_bound(draft.members, member.name, {}, &ObjectDraft::Member::name);
  if (place != draft.members.end() && place->name == member.name) return *place = member;
  budget_->spend((draft.members.end() - place) / 8);
  return *draft.members.insert(place, member);
}

void Algebra::add_changed(List<ObjectDraft>& to, const ObjectDraft& draft,
                          const ObjectDraft::Member& changed) {
  if (is_possible(changed)) put(to.emplace_back(copy(draft)), changed);
}

bool Algebra::is_possible(const ObjectDraft::Member& member) {
  return !member.is_required || !is_surely_empty(member.value);
}

}  // namespace quire::grammar
