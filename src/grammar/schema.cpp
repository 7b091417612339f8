#include "grammar/schema.h"

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>

#include "grammar/structural_tag.h"

namespace quire {
namespace {

using Keywords = std::initializer_list<std::string_view>;

const Keywords kPlainRules = {"$ref",
                              "const",
                              "enum",
                              "minimum",
                              "maximum",
                              "exclusiveMinimum",
                              "exclusiveMaximum",
                              "multipleOf",
                              "minLength",
                              "maxLength",
                              "pattern",
                              "format",
                              "minItems",
                              "maxItems",
                              "required",
                              "minProperties",
                              "maxProperties"};
const Keywords kHoldASchema = {"items", "unevaluatedItems", "additionalProperties", "unevaluatedProperties",
                               "propertyNames"};
const Keywords kHoldAList = {"prefixItems", "anyOf", "oneOf", "allOf"};
const Keywords kHoldAMap = {"properties", "patternProperties", "$defs", "definitions"};
const Keywords kUnenforced = {"not",
                              "if",
                              "contains",
                              "uniqueItems",
                              "dependencies",
                              "dependentRequired",
                              "dependentSchemas",
                              "$dynamicRef",
                              "$recursiveRef"};

constexpr std::size_t kTypes = 7;

// XGrammar's bounds on the multiples that it will spell out.
constexpr int kMaxDivisor = 1024;
constexpr int kMaxRangeOfMultiples = 10000;

// So far, by one schema.
struct Spent {
  int subschemas = 0;
  std::size_t rule_bytes = 0;
  std::size_t copied_bytes = 0;  // Copies of copies multiply.
};

bool is_among(std::string_view key, Keywords keywords) { return std::ranges::count(keywords, key) > 0; }

bool has_any(const Json& rules, Keywords keywords) {
  return std::ranges::any_of(keywords, [&](std::string_view key) { return rules.contains(key); });
}

// `types` is a name or a list of names. The library iterates over a string as over a list of one.
bool includes(const Json& types, const Json& type) { return std::ranges::count(types, type) > 0; }

bool has_type(const Json& rules, const char* type) { return includes(rules.value("type", Json()), type); }

void check_type(const Field& type) {
  const Json& names = type.json();
  const bool are_names = std::ranges::all_of(names, [](const Json& name) { return name.is_string(); });
  type.expect(!type || (are_names && !names.empty() && names.size() <= kTypes),
              "a type's name or a list of them");
}

// Null stands for all types.
Json common_types(const Json& own, const Json& inherited) {
  if (own.is_null() || inherited.is_null()) return own.is_null() ? inherited : own;
  Json common = Json::array();
  for (const Json& type : own) {
    if (includes(inherited, type) || (type == "integer" && includes(inherited, "number"))) {
      common.push_back(type);
    } else if (type == "number" && includes(inherited, "integer")) {
      common.push_back("integer");
    }
  }
  return common.size() == 1 ? common.front() : common;
}

Json rules_of(const Field& schema, const Json& inherited_type, Spent& spent);

// The branches of a choice inherit its type, and those of another type are left out.
Json list_rules(const Field& list, const Json& inherited_type, Spent& spent) {
  Json kept = Json::array();
  list.limit_items(kMaxOrderedKeys);
  for (std::size_t i = 0; i < list.json().size(); ++i) {
    Json rules = rules_of(list.item(i), inherited_type, spent);
    if (!rules.contains("type") || !rules["type"].empty()) kept.push_back(std::move(rules));
  }
  if (kept.empty() && !inherited_type.is_null()) list.refuse("has no schema of the type that it must have");
  return kept;
}

Json copy_rules(const Field& schema, const Json& inherited_type, Spent& spent) {
  const Json type = common_types(schema["type"].json(), inherited_type);
  Json rules = type.is_null() ? Json::object() : Json{{"type", type}};
  for (const auto& [key, value] : schema.json().items()) {
    const Field field = schema.member(key, value);
    if (!field && key != "const") continue;
    if (is_among(key, kUnenforced) && (key != "uniqueItems" || value != false))
      field.refuse("cannot be enforced");
    if (key == "enum" || key == "const" || key == "required") check_grammar_size(field);
    if (key == "pattern") check_regex(field);
    if (is_among(key, kPlainRules)) {
      spent.rule_bytes += value.dump().size();
      if (spent.rule_bytes > kMaxGrammarSourceBytes)
        field.refuse("is past the limit of {} bytes in a schema", kMaxGrammarSourceBytes);
      rules[key] = value;
    }
    if (is_among(key, kHoldASchema)) rules[key] = rules_of(field, nullptr, spent);
    if (is_among(key, kHoldAList))
      rules[key] = list_rules(field, key == "prefixItems" ? Json() : type, spent);
    if (is_among(key, kHoldAMap)) {
      field.expect(value.is_object(), "an object");
      Json& map = rules[key] = Json::object();
      for (const auto& entry : value.items()) {
        if (key == "patternProperties") check_regex(field.with_value(entry.key()));
        map[entry.key()] = rules_of(field.member(entry.key(), entry.value()), nullptr, spent);
      }
    }
  }
  return rules;
}

// XGrammar follows a reference or a choice, and looks at nothing beside it.
void check_combination(const Field& schema, const Json& rules, const char* keyword) {
  for (const auto& rule : rules.items()) {
    if (is_among(rule.key(), {keyword, "type", "$defs", "definitions"})) continue;
    schema[rule.key()].refuse("cannot be enforced beside '{}'", keyword);
  }
  if (const Field all = schema["allOf"]; all && all.json().size() != 1)
    all.refuse("can be enforced for one schema only");
  if (const Field ref = schema["$ref"]) {
    const auto target = ref.as<std::string>();
    ref.expect(target == "#" || target.starts_with("#/"), "a place in this schema, such as \"#/$defs/Name\"");
  }
}

void check_multiples(const Field& schema, const Json& rules) {
  const auto bound = [&](const char* inclusive, const char* exclusive) {
    const Field field = schema[rules.contains(inclusive) ? inclusive : exclusive];
    field.expect(!field || field.json().is_number(), "a number");
    return field ? std::optional(field.json().get<double>()) : std::nullopt;
  };
  const auto least = bound("minimum", "exclusiveMinimum");
  const auto most = bound("maximum", "exclusiveMaximum");
  const bool range_fits = least && most ? *most - *least < kMaxRangeOfMultiples : !least && !most;
  const Json& divisor = rules["multipleOf"];
  if (!has_type(rules, "number") && divisor.is_number_integer() && divisor <= kMaxDivisor && range_fits)
    return;
  schema["multipleOf"].refuse(
      "can be enforced only for integers, up to {}, and with no bounds or with two that are less than {} "
      "apart",
      kMaxDivisor, kMaxRangeOfMultiples);
}

// XGrammar allows no member or item that a schema does not describe, which suits one that describes any.
void open_up(Json& rules) {
  if (has_type(rules, "array") && !has_any(rules, {"items", "prefixItems", "unevaluatedItems"}))
    rules["items"] = true;
  if (has_type(rules, "object") &&
      !has_any(rules, {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"})) {
    rules["additionalProperties"] = true;
  }
}

Json rules_of_other_members(const Json& rules) {
  return rules.value("additionalProperties", rules.value("unevaluatedProperties", Json(true)));
}

// XGrammar does not write a required member that has no description.
void describe_required(const Field& required, Json& rules, Spent& spent) {
  const Json any_other = rules_of_other_members(rules);
  for (const Field& item : required.items(kMaxOrderedKeys)) {
    const auto name = item.as<std::string>();
    if (rules.contains("properties") && rules["properties"].contains(name)) continue;
    spent.copied_bytes += any_other.dump().size();
    if (rules.contains("patternProperties") || spent.copied_bytes > kMaxGrammarBytes)
      item.refuse("cannot be enforced unless it is in 'properties'");
    rules["properties"][name] = any_other;
  }
}

bool has_name_with_escapes(const Json& rules) {
  if (!rules.contains("properties")) return false;
  return std::ranges::any_of(rules["properties"].get_ref<const Json::object_t&>(), [](const auto& member) {
    return Json(member.first).dump().find('\\') != std::string::npos;
  });
}

// Beside patterns or propertyNames, XGrammar may give another member a name that has rules of its own. Beside
// a name with escapes, it writes broken ones. And it takes propertyNames as leave to add members.
void forbid_unruly_members(const Field& schema, Json& rules) {
  const bool has_patterns = rules.contains("patternProperties");
  if (has_patterns && schema["propertyNames"])
    schema["propertyNames"].refuse("cannot be enforced beside 'patternProperties'");
  const bool may_repeat = schema["propertyNames"] && !schema["properties"].json().empty();
  if (has_patterns || may_repeat || has_name_with_escapes(rules)) rules["additionalProperties"] = false;
  if (rules_of_other_members(rules) == false) rules.erase("propertyNames");
}

// Without a type, XGrammar would allow any value at all.
const char* implied_type(const Json& rules) {
  if (has_any(rules, {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties",
                      "propertyNames", "required", "minProperties", "maxProperties"}))
    return "object";
  if (has_any(rules, {"items", "prefixItems", "unevaluatedItems", "minItems", "maxItems"})) return "array";
  if (has_any(rules, {"minLength", "maxLength", "pattern", "format"})) return "string";
  if (has_any(rules, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}))
    return "number";
  return nullptr;
}

Json rules_of(const Field& schema, const Json& inherited_type, Spent& spent) {
  if (++spent.subschemas > kMaxSubschemas)
    schema.refuse("is past the limit of {} parts in a schema", kMaxSubschemas);
  if (schema.json().is_boolean()) return schema.json();
  schema.expect(schema.json().is_object(), "a JSON schema");
  check_type(schema["type"]);
  Json rules = copy_rules(schema, inherited_type, spent);
  if (has_any(rules, {"const", "enum"})) return rules;
  for (const char* keyword : {"$ref", "anyOf", "oneOf", "allOf"}) {
    if (!rules.contains(keyword)) continue;
    check_combination(schema, rules, keyword);
    return rules;
  }

  if (const char* type = implied_type(rules)) rules.emplace("type", type);
  if (rules.contains("multipleOf")) check_multiples(schema, rules);
  if (has_any(rules, {"minLength", "maxLength"})) {
    if (rules.contains("pattern"))
      schema["pattern"].refuse("cannot be enforced together with a length: put that in the pattern");
    rules.erase("format");  // XGrammar takes one or the other, and a format is only an annotation.
  }
  if (rules.contains("pattern")) rules.erase("format");
  open_up(rules);
  if (has_type(rules, "object")) {
    if (schema["required"]) describe_required(schema["required"], rules, spent);
    forbid_unruly_members(schema, rules);
  }
  return rules;
}

}  // namespace

Json enforceable_schema(const Field& schema, const char* type) {
  Spent spent;
  return rules_of(schema, type == nullptr ? Json() : Json(type), spent);
}

void check_grammar_size(const Field& field) {
  const std::size_t bytes = field.json().dump().size();
  if (bytes > kMaxGrammarBytes) field.refuse("has {} bytes, and the limit is {}", bytes, kMaxGrammarBytes);
}

void check_regex(const Field& regex) {
  check_grammar_size(regex);
  const auto pattern = regex.as<std::string>();
  for (std::size_t i = 0; i < pattern.size(); i += pattern[i] == '\\' ? 2 : 1) {
    if (is_among(std::string_view(pattern).substr(i, 3), {"(?=", "(?!"}))
      regex.refuse("has a look-ahead, which cannot be enforced");
  }
}

}  // namespace quire
