// `unevaluatedProperties` and `unevaluatedItems` are about what no other subschema of the same value speaks
// of. A subschema counts only if it holds, so each comes with a condition.
#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "grammar/schema/reader.h"

namespace quire::grammar {
namespace {

constexpr int kMaxEvaluatorDepth = 50;  // A level takes 4 KiB of stack under ASan.

}  // namespace

std::vector<SchemaReader::Evaluator> SchemaReader::evaluators_of(const Node& schema) {
  Evaluators evaluators;
  collect_evaluators(schema, kTrue, 0, evaluators);
  return std::move(evaluators.found);
}

void SchemaReader::collect_evaluators(const Node& subschema, TermId condition, int depth,
                                      Evaluators& evaluators) {
  if (!subschema->is_object() || !evaluators.seen.emplace(subschema.json, condition).second) return;
  if (depth > kMaxEvaluatorDepth)
    throw Refusal(
        fmt::format("the subschemas beside it nest deeper than the limit of {}", kMaxEvaluatorDepth));
  budget_.spend(64 + 8 * std::ssize(*subschema));
  const Node schema = document_.enter(subschema);
  const auto collect = [&](const Node& node, TermId further) {
    const TermId both = further == kTrue ? condition : add(term::All{{condition, further}}, node);
    collect_evaluators(node, both, depth + 1, evaluators);
  };

  for (const std::string_view name : kReferences) {
    if (const auto reference = schema.find(name)) collect(document_.target(*reference), kTrue);
  }
  if (schema.is_only_reference()) return;
  evaluators.found.emplace_back(schema, condition);
  for (const std::string_view name : {"allOf", "anyOf", "oneOf"}) {
    const auto branches = schema.find(name);
    if (!branches) continue;
    for (const Node& branch : items_of(*branches)) collect(branch, name == "allOf" ? kTrue : term_of(branch));
  }
  if (const auto test = schema.find("if")) {
    collect(*test, term_of(*test));
    if (const auto then = schema.find("then")) collect(*then, term_of(*test));
    if (const auto otherwise = schema.find("else"))
      collect(*otherwise, add(term::Not{term_of(*test)}, *test));
  }
  for (const std::string_view name : kDependencies) {
    const auto dependents = schema.find(name);
    if (!dependents) continue;
    for (const Node& dependent : members_of(*dependents)) {
      collect(dependent, add(term::Not{absence(dependent.name, dependent)}, dependent));
    }
  }
}

// Names fall into classes by the conditions that would evaluate them. For each class, one of its conditions
// holds, or else its members obey the keyword.
TermId SchemaReader::unevaluated_properties(const Node& schema, const Node& keyword) {
  struct NameClass {
    DfaPtr names;
    std::vector<TermId> conditions;
  };
  const TermId value = term_of(keyword);
  std::vector<NameClass> classes(1);
  classes.front().names = any_text();
  for (const auto& [evaluator, condition] : evaluators_of(schema)) {
    if (value == kTrue && condition != kTrue) continue;
    const bool takes_all = evaluator.has("additionalProperties") ||
                           (evaluator.json != schema.json && evaluator.has("unevaluatedProperties"));
    const DfaPtr evaluated = takes_all ? any_text() : listed_names(evaluator);
    if (evaluated->is_empty()) continue;
    for (std::size_t i = classes.size(); i-- > 0;) {
      budget_.spend(16 + std::ssize(classes[i].conditions));
      if (condition != kTrue) {
        NameClass inside = classes[i];
        inside.names = intersection(inside.names, evaluated, budget_);
        if (inside.names->is_empty()) continue;
        inside.conditions.push_back(condition);
        classes.push_back(std::move(inside));
      }
      classes[i].names = difference(classes[i].names, evaluated, budget_);
    }
    std::erase_if(classes, [](const NameClass& name_class) { return name_class.names->is_empty(); });
  }

  term::All parts;
  for (auto& [names, choices] : classes) {
    choices.push_back(add(term::MembersMatching{names, value}, keyword));
    parts.terms.push_back(add(term::Any{std::move(choices)}, keyword));
  }
  return add(std::move(parts), keyword);
}

// For each length of a tuple, a longer one counts, or else the items after it obey the keyword.
TermId SchemaReader::unevaluated_items(const Node& schema, const Node& keyword) {
  term::Any value{{term_of(keyword)}};
  if (value.terms.front() == kTrue) return kTrue;
  int certain = 0;                            // So many items are always evaluated.
  std::map<int, std::vector<TermId>> tuples;  // The conditions for each length.
  for (const auto& [evaluator, condition] : evaluators_of(schema)) {
    const auto items = evaluator.find("items");
    int length = 0;
    for (const auto& tuple : {items, evaluator.find("prefixItems")}) {
      if (tuple && (*tuple)->is_array()) length = std::max(length, static_cast<int>((*tuple)->size()));
    }
    if ((items && (!(*items)->is_array() || evaluator.has("additionalItems"))) ||
        (evaluator.json != schema.json && evaluator.has("unevaluatedItems"))) {
      length = INT_MAX;
    }
    if (condition == kTrue) certain = std::max(certain, length);
    tuples[length].push_back(condition);

    if (const auto contains = evaluator.find("contains"); contains && evaluator.draft() >= Draft::k2020) {
      if (condition != kTrue) throw Refusal("is not supported with a `contains` that may not apply");
      value.terms.push_back(term_of(*contains));
    }
  }

  const TermId rest = add(std::move(value), keyword);
  term::All parts;
  std::vector<TermId> longer;
  for (auto tuple = tuples.rbegin(); tuple != tuples.rend() && tuple->first >= certain; ++tuple) {
    if (tuple->first != INT_MAX) {
      budget_.spend(std::ssize(longer));
      term::Any choices{longer};
      choices.terms.push_back(add(term::Items{tuple->first, rest}, keyword));
      parts.terms.push_back(add(std::move(choices), keyword));
    }
    longer.insert(longer.end(), tuple->second.begin(), tuple->second.end());
  }
  return add(std::move(parts), keyword);
}

}  // namespace quire::grammar
