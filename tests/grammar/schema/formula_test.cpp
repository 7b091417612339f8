#include "grammar/schema/formula.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

namespace quire::grammar {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::int64_t kAmpleSteps = 50'000'000;

Formula formula_of(const Json& schema, Unenforceable unenforceable = Unenforceable::kRefuse) {
  Budget budget(kAmpleSteps, "too much work");
  return read_schema(schema, unenforceable, budget);
}

bool admits(const Formula& formula, const Json& value) {
  Budget budget(kAmpleSteps, "too much work");
  return satisfies(value, formula, formula.root, budget);
}

// `valid` and `invalid` are arrays of values.
void expect_values(const std::string& schema, const char* valid, const char* invalid,
                   Unenforceable unenforceable = Unenforceable::kRefuse) {
  const Formula formula = formula_of(Json::parse(schema), unenforceable);
  for (const Json& value : Json::parse(valid)) EXPECT_TRUE(admits(formula, value)) << schema << value;
  for (const Json& value : Json::parse(invalid)) EXPECT_FALSE(admits(formula, value)) << schema << value;
}

std::string refusal_of(const std::string& schema) {
  try {
    formula_of(Json::parse(schema));
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
  return "accepted";
}

// Definitions 0 to `count`, the last of which is an integer. In `link`, each @ refers to the next.
std::string chain_of(int count, std::string_view link) {
  std::string schema = R"({"$ref": "#/$defs/0", "$defs": {)";
  for (int i = 0; i < count; ++i) {
    schema += fmt::format(R"("{}": )", i);
    for (const char c : link)
      schema += c == '@' ? fmt::format(R"({{"$ref": "#/$defs/{}"}})", i + 1) : std::string(1, c);
    schema += ',';
  }
  return schema + fmt::format(R"("{}": {{"type": "integer"}}}}}})", count);
}

TEST(ReadSchema, TakesOlderSpellings) {
  expect_values(R"({"items": [{"type": "string"}], "additionalItems": false})", R"([[], ["a"]])",
                R"([[1], ["a", 1]])");
  expect_values(R"({"minimum": 1, "exclusiveMinimum": true, "maximum": 2, "exclusiveMaximum": false})",
                "[1.5, 2]", "[1, 3]");
  expect_values(R"({"dependencies": {"a": ["b"], "c": {"maxProperties": 1}}})",
                R"([{"a": 1, "b": 1}, {"c": 1}, 1])", R"([{"a": 1}, {"b": 1, "c": 1}])");
  expect_values(R"({"properties": {"a": {"required": true}, "b": {"required": false}}})", R"([{"a": 1}])",
                R"([{"b": 1}])");
}

TEST(ReadSchema, TakesSloppyKeywordsThatHaveOneMeaning) {
  expect_values(R"({"type": "any", "pattern": null, "properties": [], "maxLength": 1.0})", R"(["a", {}])",
                R"(["ab"])");
  expect_values(R"({"type": ["STRING", null], "maxLength": 1e30})", R"(["a", null])", "[1]");
  expect_values(R"({"minItems": 18446744073709551615})", "[1]", "[[], [1]]");
  expect_values(R"({"type": "integer", "pattern": "("})", "[1, 2.0]", R"([1.5, "("])");
}

TEST(ReadSchema, NullableWidensOnlyTheType) {
  expect_values(R"({"type": "string", "nullable": true})", R"(["a", null])", "[1]");
  expect_values(R"({"type": "string", "nullable": true, "enum": ["a"]})", R"(["a"])", "[null]");
  expect_values(
      R"({"$schema": "http://json-schema.org/draft-07/schema#", "type": "string", "nullable": true})",
      R"(["a"])", "[null]");
}

TEST(ReadSchema, ConstantsAreComparedByValue) {
  expect_values(R"({"enum": [null, true, 1, "a", [1, {}], {"a": 1, "b": [2]}]})",
                R"([null, true, 1.0, "a", [1.0, {}], {"b": [2], "a": 1}])",
                R"([false, 0, "ab", [1], [1, {"a": 1}], {"a": 1}, {"a": 1, "b": [2], "c": 3}])");
  expect_values(R"({"const": null})", "[null]", "[0, false]");
}

TEST(ReadSchema, StringsAreMeasuredInCodePoints) {
  expect_values(R"({"minLength": 2, "maxLength": 2, "pattern": "b"})", R"(["😀b", "bé"])",
                R"(["b", "aa", "abc"])");
  expect_values(R"({"format": "date"})", R"(["2024-02-29", 1])", R"(["2023-02-29"])");
}

TEST(ReadSchema, ReferencesFollowPointersAnchorsAndIds) {
  for (const std::string reference : {"#/$defs/a~1b~0%20c/allOf/0", "#it", "#old", "../y/./it.json",
                                      "https://schemas.example/y/it.json#/$defs/z"}) {
    expect_values(R"({"$id": "https://schemas.example/x/root.json", "$ref": ")" + reference + R"(", "$defs": {
        "a/b~ c": {"allOf": [{"const": 1}]}, "z": {"const": 2},
        "anchored": {"$anchor": "it", "const": 1}, "older": {"id": "#old", "const": 1},
        "bundled": {"$id": "/y/it.json", "$ref": "#/$defs/z", "$defs": {"z": {"const": 1}}}}})",
                  "[1]", "[2]");
  }
}

TEST(ReadSchema, SiblingsOfAReferenceAreIgnoredUpToDraft7) {
  const std::string rest =
      R"(", "$ref": "#/definitions/a", "maximum": 1, "definitions": {"a": {"minimum": 0}}})";
  expect_values(R"({"$schema": "http://json-schema.org/draft-07/schema#)" + rest, "[0, 2]", "[-1]");
  expect_values(R"({"$schema": "https://json-schema.org/draft/2019-09/schema)" + rest, "[0]", "[-1, 2]");
}

TEST(ReadSchema, ADynamicReferenceLeadsToTheOutermostAnchor) {
  expect_values(R"({"$dynamicAnchor": "n", "maxItems": 1, "$ref": "tree",
                    "$defs": {"t": {"$id": "tree", "$dynamicAnchor": "n", "items": {"$dynamicRef": "#n"}}}})",
                "[[[1]]]", "[[[1, 2]]]");
  EXPECT_THAT(refusal_of(R"({"$ref": "a", "$defs": {
                  "a": {"$id": "a", "$recursiveAnchor": true, "$ref": "b"},
                  "b": {"$id": "b", "$recursiveAnchor": true, "items": {"$recursiveRef": "#"}}}})"),
              StartsWith("#/$defs/b/items/$recursiveRef: "));
}

TEST(ReadSchema, ARefusalNamesThePlace) {
  EXPECT_THAT(refusal_of(R"({"properties": {"a/b": {"minimum": "1"}}})"),
              StartsWith("#/properties/a~1b/minimum: "));
  EXPECT_THAT(refusal_of(R"({"anyOf": [{}, {"type": "text"}]})"), StartsWith("#/anyOf/1/type: "));
  EXPECT_THAT(refusal_of(R"({"items": 1})"), StartsWith("#/items: "));
  EXPECT_THAT(refusal_of(R"({"contains": {}, "minContains": 2})"), StartsWith("#/minContains: "));
  EXPECT_THAT(refusal_of(R"({"$ref": "other.json"})"), AllOf(StartsWith("#/$ref: "), HasSubstr("outside")));
  EXPECT_THAT(refusal_of(R"({"$ref": "#/nowhere"})"), HasSubstr("nothing"));
  EXPECT_THAT(
      refusal_of(R"({"$ref": "#a", "$defs": {"x": {"$anchor": "a"}, "y": {"$anchor": "a", "const": 1}}})"),
      HasSubstr("several"));
  EXPECT_LT(refusal_of(R"({"properties": {")" + std::string(5000, 'a') + R"(": 1}})").size(), 300);
  EXPECT_EQ(refusal_of(R"({"$defs": {"unused": {"type": 1}}})"), "accepted");
}

TEST(ReadSchema, ACycleMustPassThroughAnItemOrAMember) {
  expect_values(R"({"type": "array", "items": {"$ref": "#"}})", "[[[], [[]]]]", "[[[1]]]");
  EXPECT_THAT(refusal_of(R"({"$ref": "#"})"), AllOf(StartsWith("#/$ref: "), HasSubstr("itself")));
  const std::string cycle = R"({"type": "string", "not": {"anyOf": [{"const": "a"}, {"$ref": "#"}]}})";
  EXPECT_THAT(refusal_of(cycle), HasSubstr("itself"));
  expect_values(cycle, R"(["b"])", R"(["a", 1])", Unenforceable::kIgnore);
}

TEST(ReadSchema, OnlyRealNestingCountsAgainstTheDepthLimit) {
  expect_values(chain_of(2000, "@"), "[1]", "[1.5]");
  expect_values(chain_of(90, R"({"not": @})"), "[1]", "[1.5]");
  EXPECT_THAT(refusal_of(chain_of(200, R"({"not": @})")), HasSubstr("limit of 100"));
  expect_values(chain_of(200, R"({"not": @})"), "[1, 1.5]", "[]", Unenforceable::kIgnore);
}

TEST(ReadSchema, TheDeepestValuesMeetTheDeepestFormulas) {
  const std::string deep = std::string(kMaxJsonDepth - 1, '[') + std::string(kMaxJsonDepth - 1, ']');
  const std::string values = '[' + deep + ']';
  expect_values(R"({"const": )" + deep + '}', values.c_str(), "[[[]]]");

  Json schema = Json::parse(chain_of(90, R"({"not": @})"));
  schema["$defs"]["90"] = Json::parse(R"({"type": "array", "items": {"$ref": "#"}})");
  expect_values(schema.dump(), values.c_str(), "[[[1]]]");
}

TEST(ReadSchema, UnevaluatedMembersAreSeenThroughReferences) {
  expect_values(
      R"({"$ref": "#/$defs/a", "unevaluatedProperties": false, "$defs": {"a": {"properties": {"a": {}}}},
                    "oneOf": [{"required": ["b"], "properties": {"b": {}}}, {"properties": {"c": {}}, "maxProperties": 1}]})",
      R"([{"a": 1, "b": 1}, {"c": 1}])", R"([{"b": 1, "c": 1}, {"d": 1}])");
}

TEST(ReadSchema, ContainsMayAskForNone) {
  expect_values(R"({"contains": {"const": 1}, "minContains": 0})", "[[], [2]]", "[]");
  expect_values(R"({"contains": {"const": 1}, "minContains": 0, "maxContains": 0})", "[[2], 1]", "[[2, 1]]");
  expect_values(R"({"contains": {"const": 1}, "minContains": 2})", "[[1]]", "[[2]]", Unenforceable::kIgnore);
}

TEST(ReadSchema, WorkGrowsLinearlyAndEndsAtTheBudget) {
  const auto steps_for = [](int definitions, std::int64_t limit) {
    Budget budget(limit, "too much work");
    read_schema(Json::parse(chain_of(definitions, R"({"items": @})")), Unenforceable::kIgnore, budget);
    return budget.spent();
  };
  EXPECT_LT(steps_for(1000, kAmpleSteps), 11 * steps_for(100, kAmpleSteps));
  EXPECT_THROW(steps_for(1000, 1000), OverBudget);
}

TEST(ReadSchema, WhatIsIgnoredTakesAlongWhatDependsOnIt) {
  expect_values(R"({"patternProperties": {"(": {}}, "additionalProperties": false, "maxProperties": 1})",
                R"([{"a": 1}])", R"([{"a": 1, "b": 2}])", Unenforceable::kIgnore);
}

TEST(ReadSchema, TermsComeInTheOrderOfExpansion) {
  const Formula formula =
      formula_of(Json::parse(R"({"not": {"const": 1}, "anyOf": [{"const": 2}, {"const": 3}],
      "allOf": [{"minimum": 1}, {"maximum": 4}], "additionalProperties": true, "required": ["a"],
      "properties": {"a": {}}, "type": ["object", "number"]})"));
  std::vector<std::string> places;
  for (const TermId part : std::get<term::All>(formula.terms[formula.root]).terms)
    places.push_back(formula.places[part]);
  EXPECT_THAT(places, testing::ElementsAre("#/type", "#/properties", "#/required", "#/additionalProperties",
                                           "#/allOf", "#/anyOf", "#/not"));
}

TEST(ReadSchema, EqualPatternsShareAnAutomaton) {
  std::vector<DfaPtr> languages;
  const Formula formula = formula_of(Json::parse(R"({"pattern": "a+b", "items": {"pattern": "a+b"}})"));
  for (const Term& term : formula.terms) {
    if (const auto* text = std::get_if<term::Text>(&term)) languages.push_back(text->language);
  }
  ASSERT_EQ(languages.size(), 2);
  EXPECT_EQ(languages[0], languages[1]);
}

TEST(Satisfies, SharedTermsAreCheckedOnce) {
  expect_values(chain_of(80, R"({"allOf": [@, @]})"), "[1]", "[1.5]");
}

TEST(Satisfies, ItemsAreUniqueByValue) {
  expect_values(R"({"uniqueItems": true})",
                R"([[0, false, "0", [0], {}, []], [9007199254740992, 9007199254740993]])",
                R"([[1, 1.0], [0, -0.0], [{"a": 1, "b": 2}, 3, {"b": 2, "a": 1}]])");
}

TEST(AreEqual, ComparesNumbersByValueAndMembersInAnyOrder) {
  const auto equal = [](const char* a, const char* b) { return are_equal(Json::parse(a), Json::parse(b)); };
  EXPECT_TRUE(equal(R"({"a": [1], "b": null})", R"({"b": null, "a": [1.0]})"));
  EXPECT_TRUE(equal("9007199254740993", "9007199254740992.0"));
  EXPECT_FALSE(equal("9007199254740993", "9007199254740992"));
  EXPECT_FALSE(equal("18446744073709551615", "-1"));
  EXPECT_FALSE(equal(R"({"a": 1})", R"({"b": 1})"));
  EXPECT_FALSE(equal("[1, 2]", "[2, 1]"));
  EXPECT_FALSE(equal("0", "false"));
}

}  // namespace
}  // namespace quire::grammar
