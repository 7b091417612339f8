// Turns a schema's keywords into terms.
#pragma once

#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "grammar/schema/document.h"
#include "grammar/schema/formula.h"
#include "grammar/schema/formula_builder.h"

namespace quire::grammar {

// Subschemas wait in a queue and are read one at a time, so references cause no recursion. A Refusal that is
// thrown while a keyword is read has only the cause: read_part() adds the place.
class SchemaReader {
 public:
  SchemaReader(const Json& schema, Unenforceable unenforceable, Budget& budget)
      : budget_(budget), document_(schema, budget), builder_(unenforceable, budget) {}

  Formula read() &&;

 private:
  using Node = SchemaNode;
  using Kinds = term::Kinds;

  static constexpr unsigned kAllKinds = 2 * Kinds::kObject - 1;
  static constexpr std::string_view kReferences[] = {"$ref", "$recursiveRef", "$dynamicRef"};
  static constexpr std::string_view kDependencies[] = {"dependencies", "dependentRequired",
                                                       "dependentSchemas"};

  // Adds the term that `reading` gives for the node to the current subschema.
  void read_part(const Node& node, const auto& reading) {
    try {
      const TermId part = reading(node);
      if (part != kTrue) parts_.push_back(part);
    } catch (const OverBudget&) {
      throw;
    } catch (const Refusal& refusal) {
      parts_.push_back(builder_.unenforceable(node.place, refusal.what()));
    }
  }

  void read_keyword(const Node& schema, std::string_view name, const auto& reading) {
    if (const std::optional<Node> keyword = schema.find(name)) read_part(*keyword, reading);
  }

  TermId add(Term term, const Node& keyword) { return builder_.add(std::move(term), keyword.place); }

  // reader.cpp: subschemas, and the keywords that apply others to the same value.
  TermId term_of(const Node& subschema);
  std::vector<TermId> terms_of(const Node& subschemas);
  std::vector<Node> items_of(const Node& keyword);
  std::vector<Node> members_of(const Node& keyword);
  void read_subschema(const Node& schema);
  void read_references(const Node& schema);
  void read_alternatives(const Node& schema);
  void read_dependencies(const Node& schema);
  TermId conditional(const Node& schema, const Node& condition);
  TermId absence(std::string_view name, const Node& keyword);

  // read_values.cpp: types, constants, numbers, strings and sizes.
  unsigned read_type(const Node& schema);
  void read_constants(const Node& schema);
  void read_number(const Node& schema);
  void read_string(const Node& schema);
  void read_size(const Node& schema, unsigned kind, std::string_view least, std::string_view most);
  DfaPtr language_of(std::string_view pattern);
  static int count_of(const Node& keyword);

  // read_containers.cpp
  void read_array(const Node& schema, unsigned kinds);
  void read_contains(const Node& schema, unsigned kinds);
  void read_object(const Node& schema);
  TermId required(const Node& names);
  DfaPtr listed_names(const Node& schema);

  // read_unevaluated.cpp
  struct Evaluator {
    Node schema;
    TermId condition;  // Under which what it evaluates counts.
  };
  struct Evaluators {
    std::vector<Evaluator> found;
    std::set<std::pair<const Json*, TermId>> seen;
  };
  std::vector<Evaluator> evaluators_of(const Node& schema);
  void collect_evaluators(const Node& subschema, TermId condition, int depth, Evaluators& evaluators);
  TermId unevaluated_properties(const Node& schema, const Node& keyword);
  TermId unevaluated_items(const Node& schema, const Node& keyword);

  Budget& budget_;
  SchemaDocument document_;
  FormulaBuilder builder_;
  std::unordered_map<const Json*, TermId> subschemas_;
  std::deque<std::pair<Node, TermId>> unread_;
  std::vector<TermId> parts_;  // Of the subschema being read.
  std::map<std::string_view, std::variant<DfaPtr, Refusal>> patterns_;
};

}  // namespace quire::grammar
