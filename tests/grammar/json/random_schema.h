// Small schemas of all keywords, and small values, over so few names and constants that they often meet.
#pragma once

#include <nlohmann/json.hpp>
#include <random>

#include "base/json.h"
#include "tests/support/random_floats.h"

namespace quire::grammar {

class RandomSchemas {
 public:
  explicit RandomSchemas(int seed) : random_(seed) {}

  int below(std::size_t count) { return random_int(random_, 0, static_cast<int>(count) - 1); }

  Json value(int depth = 2) {
    const int kind = below(depth > 0 ? 5 : 3);
    if (kind < 3)
      return pick(R"([null, true, false, 0, 1, 2, 3, -1, 2.5, "", "a", "b", "ab", "ba", "abc", "é\n"])");
    Json container = kind == 3 ? Json::array() : Json::object();
    for (int count = below(4); count > 0; --count) {
      (kind == 3 ? container.emplace_back() : container[name()]) = value(depth - 1);
    }
    return container;
  }

  Json schema(int depth = 3) {
    if (below(12) == 0) return below(3) > 0;
    Json schema = Json::object();
    // Without a type, only values of those that its keywords speak of would be generated.
    schema["type"] = Json::array({"null", "boolean", "number", "string", "array", "object"});
    if (below(3) > 0)
      schema["type"] = pick(
          R"(["object", "object", "array", "array", "string", "integer", "number", "boolean", ["null", "string"]])");
    for (int count = below(4); count > 0; --count) {
      if (depth > 0 && below(3) > 0) {
        add_applicator(schema, depth - 1);
      } else {
        add_assertion(schema);
      }
    }
    return schema;
  }

 private:
  Json pick(const char* list) {
    const Json options = Json::parse(list);
    return options[below(options.size())];
  }

  std::string name() { return pick(R"(["a", "b", "ab", "c"])"); }
  std::string pattern() { return pick(R"(["^a", "b$", "^[ab]$", "^(ab)*$", "^.{2}$", "^(?!a).?"])"); }

  void add_assertion(Json& schema) {
    const std::string key =
        pick(R"(["minimum", "maximum", "exclusiveMinimum", "minLength", "maxLength", "minItems",
        "maxItems", "minProperties", "maxProperties", "multipleOf", "pattern", "required", "required", "enum", "const",
        "uniqueItems", "uniqueItems", "dependentRequired"])");
    Json& own = schema[key] = below(4);
    if (key == "multipleOf") own = pick("[2, 3, 0.5]");
    if (key == "pattern") own = pattern();
    if (key == "required") own = Json::array({name()});
    if (key == "enum") own = Json::array({value(1), value(0), value(0)});
    if (key == "const") own = value();
    if (key == "uniqueItems") own = true;
    if (key == "dependentRequired") own = Json{{name(), Json::array({name()})}};
  }

  void add_applicator(Json& schema, int depth) {
    const std::string key =
        pick(R"(["properties", "properties", "patternProperties", "additionalProperties", "propertyNames",
        "items", "items", "prefixItems", "contains", "allOf", "anyOf", "oneOf", "oneOf", "not", "if"])");
    // A reference must pass through an item or a member.
    const auto part = [&] { return below(8) == 0 ? Json{{"$ref", "#"}} : this->schema(depth); };
    const auto whole = [&] { return this->schema(depth); };
    if (key == "properties" || key == "patternProperties") {
      for (int count = 1 + below(2); count > 0; --count)
        schema[key][key == "properties" ? name() : pattern()] = part();
    } else if (key.ends_with("Of") || key == "prefixItems") {
      schema[key] = Json::array({whole(), whole()});
    } else {
      schema[key] = key == "items" || key == "additionalProperties" ? part() : whole();
      if (key == "if") schema[below(2) == 0 ? "then" : "else"] = whole();
    }
  }

  std::mt19937 random_;
};

}  // namespace quire::grammar
