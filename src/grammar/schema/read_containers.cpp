#include <climits>
#include <unordered_set>

#include "grammar/schema/reader.h"

namespace quire::grammar {

void SchemaReader::read_array(const Node& schema, unsigned kinds) {
  const auto tuple = [&](const Node& keyword) {
    std::vector<TermId> items = terms_of(keyword);
    for (int i = 0; i < std::ssize(items); ++i) items[i] = add(term::Item{i, items[i]}, keyword);
    return add(term::All{std::move(items)}, keyword);
  };
  const auto after = [&](const Node& prefix, const Node& rest) {
    if (!prefix->is_array()) throw Refusal("follows a tuple that is not an array");
    return add(term::Items{static_cast<int>(prefix->size()), term_of(rest)}, rest);
  };
  read_keyword(schema, "prefixItems", tuple);
  read_keyword(schema, "items", [&](const Node& items) {
    if (items->is_array()) {
      read_part(items, tuple);
      const std::optional<Node> rest = schema.find("additionalItems");
      return rest ? after(items, *rest) : kTrue;
    }
    // Before 2020-12, it is about every item.
    const std::optional<Node> prefix =
        schema.draft() >= Draft::k2020 ? schema.find("prefixItems") : std::nullopt;
    return prefix ? after(*prefix, items) : add(term::Items{0, term_of(items)}, items);
  });
  read_size(schema, Kinds::kArray, "minItems", "maxItems");
  read_keyword(schema, "uniqueItems", [&](const Node& keyword) {
    if (!keyword->is_boolean()) throw Refusal("must be true or false");
    return keyword->get<bool>() ? add(term::UniqueItems{}, keyword) : kTrue;
  });
  read_contains(schema, kinds);
}

void SchemaReader::read_contains(const Node& schema, unsigned kinds) {
  const std::optional<Node> contains = schema.find("contains");
  if (!contains) return;
  const auto none = [&] {
    return add(term::Items{0, add(term::Not{term_of(*contains)}, *contains)}, *contains);
  };
  const auto some = [&](const Node& keyword) {
    const TermId has_one = add(term::Not{none()}, keyword);
    if (kinds == Kinds::kArray) return has_one;
    return add(term::Any{{has_one, add(Kinds{kAllKinds & ~Kinds::kArray}, keyword)}}, keyword);
  };
  const std::optional<Node> least = schema.find("minContains");
  if (!least || **least != 0 || schema.draft() <= Draft::k7) read_part(*contains, some);
  read_keyword(schema, "minContains", [](const Node& keyword) {
    if (count_of(keyword) > 1) throw Refusal("only 0 and 1 are supported");
    return kTrue;
  });
  read_keyword(schema, "maxContains", [&](const Node& keyword) {
    const int most = count_of(keyword);
    if (most != 0 && most != INT_MAX) throw Refusal("only 0 is supported");
    return most == 0 ? none() : kTrue;
  });
}

void SchemaReader::read_object(const Node& schema) {
  read_keyword(schema, "properties", [&](const Node& keyword) {
    term::Members listed{.members = {}, .is_ordered = true};
    term::Required flagged;  // As draft 3 did it, and many schemas still do.
    for (const Node& property : members_of(keyword)) {
      listed.members.emplace_back(property.name, term_of(property));
      const std::optional<Node> flag = property.find("required");
      if (flag && **flag == true) flagged.names.emplace_back(property.name);
    }
    if (!listed.members.empty()) parts_.push_back(add(std::move(listed), keyword));
    return flagged.names.empty() ? kTrue : add(std::move(flagged), keyword);
  });
  read_keyword(schema, "required",
               [&](const Node& keyword) { return keyword->is_boolean() ? kTrue : required(keyword); });

  read_keyword(schema, "patternProperties", [&](const Node& keyword) {
    for (const Node& pattern : members_of(keyword)) {
      DfaPtr names;
      read_part(pattern, [&](const Node&) {
        names = language_of(pattern.name);
        return add(term::MembersMatching{names, term_of(pattern)}, pattern);
      });
      // The pattern was left out, but its members are still permitted.
      if (!names) parts_.push_back(add(term::MembersMatching{any_text(), kTrue}, pattern));
    }
    return kTrue;
  });
  read_keyword(schema, "additionalProperties", [&](const Node& keyword) {
    const DfaPtr others = difference(any_text(), listed_names(schema), budget_);
    return add(term::MembersMatching{others, term_of(keyword)}, keyword);
  });
  read_keyword(schema, "propertyNames",
               [&](const Node& keyword) { return add(term::Names{term_of(keyword)}, keyword); });
  read_size(schema, Kinds::kObject, "minProperties", "maxProperties");
}

// Of a list of names, or of one.
TermId SchemaReader::required(const Node& names) {
  term::Required required;
  std::unordered_set<std::string_view> seen;
  for (const Json& name : *names) {
    if (names->is_object() || !name.is_string()) throw Refusal("must be an array of strings");
    const auto& text = name.get_ref<const std::string&>();
    budget_.spend(12 + std::ssize(text) / 8);
    if (seen.insert(text).second) required.names.push_back(text);
  }
  return required.names.empty() ? kTrue : add(std::move(required), names);
}

// Those that `properties` and `patternProperties` speak of.
DfaPtr SchemaReader::listed_names(const Node& schema) {
  std::vector<std::string> names;
  if (const std::optional<Node> properties = schema.find("properties")) {
    for (const Node& property : members_of(*properties)) names.emplace_back(property.name);
  }
  DfaPtr listed = one_of_texts(names, budget_);
  if (const std::optional<Node> patterns = schema.find("patternProperties")) {
    for (const Node& pattern : members_of(*patterns))
      listed = union_of(listed, language_of(pattern.name), budget_);
  }
  return listed;
}

}  // namespace quire::grammar
