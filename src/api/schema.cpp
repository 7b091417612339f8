#include "api/schema.h"

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>

#include "api/limits.h"
#include "base/json.h"

namespace quire::api {
namespace {

using Keywords = std::initializer_list<std::string_view>;

const Keywords kPlainRules = {"$ref",
                              "type",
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

// XGrammar's bounds on the multiples that it will spell out.
constexpr int kMaxDivisor = 1024;
constexpr int kMaxRangeOfMultiples = 10000;

bool is_among(std::string_view key, Keywords keywords) { return std::ranges::count(keywords, key) > 0; }

bool has_any(const Json& rules, Keywords keywords) {
  return std::ranges::any_of(keywords, [&](std::string_view key) { return rules.contains(key); });
}

bool has_type(const Json& rules, const char* type) {
  const Json types = rules.value("type", Json());
  return types.is_array() ? std::ranges::count(types, Json(type)) > 0 : types == type;
}

Json rules_of(const Field& schema, const Json& inherited_type, int& subschemas);

// The branches of a choice inherit its type.
Json copy_rules(const Field& schema, const Json& inherited_type, int& subschemas) {
  const Json& type = schema["type"] ? schema["type"].json() : inherited_type;
  Json rules = type.is_null() ? Json::object() : Json{{"type", type}};
  for (const auto& [key, value] : schema.json().items()) {
    const Field field = schema[key];
    if (!field && key != "const") continue;
    if (is_among(key, kUnenforced) && (key != "uniqueItems" || value != false))
      field.refuse("cannot be enforced");
    if (key == "enum" || key == "const" || key == "required") check_grammar_size(field);
    if (key == "pattern") check_regex(field);
    if (is_among(key, kPlainRules)) rules[key] = value;
    if (is_among(key, kHoldASchema)) rules[key] = rules_of(field, nullptr, subschemas);
    if (is_among(key, kHoldAList)) {
      Json& list = rules[key] = Json::array();
      for (const Field& item : field.items(kMaxOrderedKeys))
        list.push_back(rules_of(item, key == "prefixItems" ? Json() : type, subschemas));
    }
    if (is_among(key, kHoldAMap)) {
      field.expect(value.is_object(), "an object");
      Json& map = rules[key] = Json::object();
      for (const auto& entry : value.items()) {
        if (key == "patternProperties") check_regex(Field(Json(entry.key()), field.path()));
        map[entry.key()] = rules_of(field[entry.key()], nullptr, subschemas);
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
    return schema[rules.contains(inclusive) ? inclusive : exclusive].optional<float>();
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

// XGrammar allows no member or item that a schema does not describe, which suits one that describes any. Nor
// does it write a required member that has no description.
void open_up(const Field& schema, Json& rules) {
  if (has_type(rules, "array") && !has_any(rules, {"items", "prefixItems", "unevaluatedItems"}))
    rules["items"] = true;
  if (!has_type(rules, "object")) return;
  if (!has_any(rules, {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"})) {
    rules["additionalProperties"] = true;
  }
  if (!schema["required"]) return;
  for (const Field& item : schema["required"].items(kMaxOrderedKeys)) {
    const auto name = item.as<std::string>();
    if (rules.contains("properties") && rules["properties"].contains(name)) continue;
    if (rules.contains("patternProperties")) item.refuse("cannot be enforced unless it is in 'properties'");
    const Json any_other = rules.value("additionalProperties", Json(true));
    rules["properties"][name] = any_other;
  }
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

Json rules_of(const Field& schema, const Json& inherited_type, int& subschemas) {
  if (++subschemas > kMaxSubschemas)
    schema.refuse("is past the limit of {} parts in a schema", kMaxSubschemas);
  if (schema.json().is_boolean()) return schema.json();
  schema.expect(schema.json().is_object(), "a JSON schema");
  Json rules = copy_rules(schema, inherited_type, subschemas);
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
  open_up(schema, rules);
  return rules;
}

}  // namespace

Json enforceable_schema(const Field& schema) {
  int subschemas = 0;
  return rules_of(schema, nullptr, subschemas);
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

}  // namespace quire::api
