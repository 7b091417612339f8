#include "grammar/schema/reader.h"

namespace quire::grammar {

Formula read_schema(const Json& schema, Unenforceable unenforceable, Budget& budget) {
  return SchemaReader(schema, unenforceable, budget).read();
}

Formula SchemaReader::read() && {
  const TermId root = term_of(document_.root());
  for (; !unread_.empty(); unread_.pop_front()) {
    const auto& [schema, id] = unread_.front();
    read_subschema(document_.enter(schema));
    builder_.define(id, term::All{std::exchange(parts_, {})});
  }
  return std::move(builder_).finish(root);
}

TermId SchemaReader::term_of(const Node& subschema) {
  if (subschema->is_boolean()) return subschema->get<bool>() ? kTrue : kFalse;
  if (subschema->empty()) return kTrue;  // Also null, and the [] that PHP writes for {}.
  if (!subschema->is_object()) {
    return builder_.unenforceable(subschema.place, "a schema must be an object or a boolean");
  }
  const auto [known, is_new] = subschemas_.try_emplace(subschema.json);
  if (is_new) {
    known->second = add(term::All{}, subschema);
    unread_.emplace_back(subschema, known->second);
  }
  return known->second;
}

std::vector<TermId> SchemaReader::terms_of(const Node& subschemas) {
  std::vector<TermId> terms;
  for (const Node& subschema : items_of(subschemas)) terms.push_back(term_of(subschema));
  return terms;
}

std::vector<SchemaNode> SchemaReader::items_of(const Node& keyword) {
  if (!keyword->is_array()) throw Refusal("must be an array");
  return document_.children(keyword);
}

std::vector<SchemaNode> SchemaReader::members_of(const Node& keyword) {
  if (!keyword->is_object() && !keyword->empty()) throw Refusal("must be an object");
  return document_.children(keyword);
}

// Terms are expanded in this order, so those that branch come last.
void SchemaReader::read_subschema(const Node& schema) {
  budget_.spend(64 + 16 * std::ssize(*schema));
  if (schema.is_only_reference()) return read_references(schema);

  // Keywords about a type that is ruled out say nothing, so they cannot be a cause for refusal.
  const unsigned kinds = read_type(schema);
  if (kinds & Kinds::kObject) read_object(schema);
  if (kinds & Kinds::kArray) read_array(schema, kinds);
  if (kinds & Kinds::kString) read_string(schema);
  if (kinds & Kinds::kNumber) read_number(schema);
  read_constants(schema);
  read_references(schema);
  read_keyword(schema, "allOf",
               [&](const Node& keyword) { return add(term::All{terms_of(keyword)}, keyword); });
  read_alternatives(schema);
  if (kinds & Kinds::kObject) {
    read_dependencies(schema);
    read_keyword(schema, "unevaluatedProperties",
                 [&](const Node& keyword) { return unevaluated_properties(schema, keyword); });
  }
  if (kinds & Kinds::kArray) {
    read_keyword(schema, "unevaluatedItems",
                 [&](const Node& keyword) { return unevaluated_items(schema, keyword); });
  }
  if (schema.draft() == Draft::k3) {
    for (const std::string_view name : {"disallow", "divisibleBy", "extends"}) {
      read_keyword(schema, name, [](const Node&) -> TermId { throw Refusal("draft 3 is not supported"); });
    }
  }
}

void SchemaReader::read_references(const Node& schema) {
  for (const std::string_view name : kReferences) {
    read_keyword(schema, name, [&](const Node& keyword) {
      return add(term::All{{term_of(document_.target(keyword))}}, keyword);
    });
  }
}

void SchemaReader::read_alternatives(const Node& schema) {
  read_keyword(schema, "anyOf",
               [&](const Node& keyword) { return add(term::Any{terms_of(keyword)}, keyword); });
  read_keyword(schema, "oneOf",
               [&](const Node& keyword) { return add(term::ExactlyOne{terms_of(keyword)}, keyword); });
  read_keyword(schema, "if", [&](const Node& keyword) { return conditional(schema, keyword); });
  read_keyword(schema, "not", [&](const Node& keyword) { return add(term::Not{term_of(keyword)}, keyword); });
}

TermId SchemaReader::conditional(const Node& schema, const Node& condition) {
  const std::optional<Node> then = schema.find("then");
  const std::optional<Node> otherwise = schema.find("else");
  if (!then && !otherwise) return kTrue;
  const TermId holds = term_of(condition);
  const TermId fails = add(term::Not{holds}, condition);
  const TermId first = add(term::All{{holds, then ? term_of(*then) : kTrue}}, condition);
  const TermId second = add(term::All{{fails, otherwise ? term_of(*otherwise) : kTrue}}, condition);
  return add(term::Any{{first, second}}, condition);
}

// Either the member is absent, or it is there with what depends on it.
void SchemaReader::read_dependencies(const Node& schema) {
  const auto dependency = [&](const Node& dependent) {
    const bool is_names = dependent->is_array() || dependent->is_string();
    const TermId consequence = is_names ? required(dependent) : term_of(dependent);
    if (consequence == kTrue) return kTrue;
    const TermId present = add(term::Required{{std::string(dependent.name)}}, dependent);
    const TermId followed = add(term::All{{present, consequence}}, dependent);
    return add(term::Any{{absence(dependent.name, dependent), followed}}, dependent);
  };
  for (const std::string_view name : kDependencies) {
    read_keyword(schema, name, [&](const Node& keyword) {
      for (const Node& dependent : members_of(keyword)) read_part(dependent, dependency);
      return kTrue;
    });
  }
}

TermId SchemaReader::absence(std::string_view name, const Node& keyword) {
  term::Members absent{.members = {}, .is_ordered = false};
  absent.members.emplace_back(name, kFalse);
  return add(std::move(absent), keyword);
}

}  // namespace quire::grammar
