#include <gtest/gtest.h>

#include "tests/grammar/support.h"
#include "tests/support/fails_with.h"

namespace quire::grammar {
namespace {

using Texts = std::vector<std::string>;

// Each of `cut` must be refused at its last byte, and no sooner.
void expect_texts(const std::string& schema, const Texts& whole, const Texts& cut,
                  Source::Notation notation = Source::Notation::kSchema) {
  SCOPED_TRACE(schema);
  const auto grammar = grammar_of(notation, schema);
  for (const std::string& text : whole) EXPECT_TRUE(takes(*grammar, text)) << text;
  for (const std::string& text : cut) {
    EXPECT_EQ(progress_after(*grammar, text), GrammarMatcher::Progress::kImpossible) << text;
    EXPECT_NE(progress_after(*grammar, text.substr(0, text.size() - 1)),
              GrammarMatcher::Progress::kImpossible)
        << text;
  }
}

TEST(JsonStrings, CountCodePointsInEverySpelling) {
  expect_texts(R"({"type": "string", "minLength": 1, "maxLength": 2})",
               {R"("\"\n")", R"("\\\/")", "\"é😀\"", R"("\u0041\ud83d\uDE00")"},
               {"\"\"", "\"abc", "\"ab\\", "\"\n", "\"\\x", "\"\\udc", R"("\ud83d")", R"("\ud83d\u0)",
                "\"\xC0", "\"\xE0\x80", "\"\xED\xA0", "\"\xF4\x90", "\"\xC3\""});
}

TEST(JsonStrings, ObeyPatternFormatAndLengthTogether) {
  expect_texts(R"({"type": "string", "pattern": "^https://"})", {R"("https://a \"b\"")"}, {"\"http:"});
  expect_texts(R"({"type": "string", "pattern": "^\\d{2}(-\\d{2,4})?$"})", {"\"19\"", "\"19-45\""},
               {"\"194", "\"\\"});
  expect_texts(R"({"type": "string", "pattern": "^(abc)*$", "minLength": 1, "maxLength": 5})", {"\"abc\""},
               {"\"abca"});
  expect_texts(R"({"type": "string", "format": "date", "pattern": "-0[24]-"})", {"\"2024-02-29\""},
               {"\"2023-02-29", "\"2031-04-31", "\"2024-03"});
  expect_texts(R"({"enum": ["é", "a\"b"]})", {"\"é\"", R"("\u00e9")", R"("a\"b")"},
               {"\"\\u00e8", "\"\\u006"});
}

TEST(JsonObjects, KeepTheSchemasOrderAndRepeatNoName) {
  expect_texts(R"({"type": "object", "properties": {"a": {}, "b": {}, "c": {}}, "required": ["b"]})",
               {R"({"b":1})", R"({ "a": 1, "b": [], "c": {} })"},
               {"{}", R"({"c)", R"({"b":1,"a)", R"({"b":1,"c":1,)"});
  expect_texts(R"({"type": "object"})", {R"({"a":1,"ab":{"a":1}})"}, {R"({"a":1,"\u0061")", R"({"a":1,})"});
  expect_texts(R"({"type": "object", "propertyNames": {"enum": ["ab", "c"]}})", {R"({"c":1,"ab":2})"},
               {R"({"ab":1,"a)", R"({"ab":1,"c":1,)"});
}

TEST(JsonObjects, HaveUnlistedMembersOnlyIfTheSchemaIsOpenOrMentionsThem) {
  expect_texts(R"({"type": "object", "properties": {"a": {}}, "required": ["a"]})", {R"({"a":1,"b":2})"},
               {R"({"b)"}, Source::Notation::kOpenSchema);
  expect_texts(R"({"type": "object", "properties": {"a": {}}})", {"{}"}, {R"({"b)"});
  expect_texts(R"({"type": "object", "properties": {"a": {"type": "null"}}, "additionalProperties": true})",
               {R"({"a":null,"ab":1})"}, {R"({"a":1)"});
}

TEST(JsonArrays, NeverComeToWhereEveryItemIsARepeat) {
  expect_texts(R"({"type": "array", "uniqueItems": true, "items": {"enum": ["red", "rose", 1]}})",
               {R"(["red","rose",1])"}, {R"(["red","re)", R"([1,1)", R"(["red",1,"rose",)"});
  expect_texts(R"({"type": "array", "uniqueItems": true})", {R"([1,10,"1",[1],[1,1],{"a":1},{"a":1,"b":2}])"},
               {"[1,1.0]", R"(["a","\u0061")", R"([{"a":1,"b":2},{"b":2,"a":1})", "[true,t", "[[],[]"});
  expect_texts(
      R"({"type": "array", "uniqueItems": true, "items": {"type": "object", "required": ["k", "on"],
                   "properties": {"k": {"enum": ["x", "y"]}, "on": {"type": "boolean"}}}})",
      {R"([{"k":"x","on":true},{"k":"x","on":false}])"},
      {R"([{"k":"x","on":true},{"k":"x","on":t)", R"([{"k":"x","on":true},{"k":"x","on":false},{"k":"x)"});
}

std::string unique_items(const std::string& items, int least = 0) {
  return R"({"type": "array", "uniqueItems": true, "minItems": )" + std::to_string(least) + R"(, "items": )" +
         items + "}";
}

TEST(JsonArrays, TellNumbersApartAsReadersDo) {
  expect_texts(unique_items(R"({"type": "integer"})"), {"[1234567890123456789,1234567890123456790]"},
               {"[1234567890123456789,1234567890123456789]"});
  expect_texts(unique_items(R"({"type": "number", "minimum": 0, "maximum": 1})"),
               {"[0.5,0.50000001,0.250,5e-2]"}, {"[0.3333333333333333,0.33333333333333333"});
}

TEST(JsonArrays, FindAnotherItemPastTheSpellingsOfNumbers) {
  expect_texts(unique_items(R"({"type": "object", "required": ["k", "x", "y", "z"], "properties":
                   {"k": {"enum": ["a", "b"]}, "x": {"const": 1.5}, "y": {"const": 2.5}, "z": {"const": 3.5}}})",
                            2),
               {R"([{"k":"a","x":1.5,"y":2.5,"z":3.5},{"k":"b","x":1.50,"y":2.5e0,"z":3.5}])"}, {});
}

TEST(JsonArrays, CountTheValuesOfAlternativesThatAreApart) {
  expect_texts(
      unique_items(R"({"oneOf": [{"const": "a", "title": "A"}, {"const": "b"}, {"const": 1}, {"const": 2}]})",
                   4),
      {R"(["b",2,"a",1])"}, {});
  expect_texts(unique_items(R"({"enum": [{"a": 1}, {"a": 2}, {"b": 1}, [1, 1], [1, 2]]})", 5),
               {R"([{"a":2},{"b":1},[1,2],{"a":1},[1,1]])"}, {});
  EXPECT_THAT(
      [] {
        grammar_of(Source::Notation::kOpenSchema,
                   unique_items(R"({"anyOf": [{"enum": ["a", "b"]}, {"const": "a"}]})", 3));
      },
      fails_with("uniqueItems"));
}

TEST(JsonArrays, MaskTokensThatCanOnlyEndAsARepeat) {
  const auto vocabulary = bytes_and({"bc", "bd", "ab"});
  const auto allowed_after = [&](const std::string& schema, std::string_view text) {
    std::vector<MaskWord> mask(mask_words(vocabulary->size()));
    GrammarMatcher(*grammar_of(Source::Notation::kOpenSchema, schema, vocabulary))
        .fill_mask(std::vector<Token>(text.begin(), text.end()), {}, mask);
    return std::vector{allows(mask.data(), 256), allows(mask.data(), 257), allows(mask.data(), 258)};
  };
  EXPECT_EQ(allowed_after(unique_items(R"({"type": "string", "maxLength": 2})"), R"(["bc","b",")"),
            (std::vector{false, true, true}));
  EXPECT_EQ(
      allowed_after(unique_items(R"({"type": "string", "anyOf": [{"pattern": "^a"}, {"const": "bc"}]})"),
                    R"(["bc",")"),
      (std::vector{false, false, true}));
}

TEST(JsonNumbers, StayWithinABoundThatIsNoDouble) {
  const auto grammar =
      grammar_of(Source::Notation::kOpenSchema, R"({"type": "number", "maximum": 9223372036854775807})");
  EXPECT_TRUE(takes(*grammar, "9223372036854773000.5"));
  EXPECT_FALSE(takes(*grammar, "9223372036854775806.5"));
}

TEST(JsonArrays, KeepRoomForWhatTheyMustContain) {
  expect_texts(R"({"type": "array", "contains": {"const": 7}, "maxItems": 2})", {"[7]", "[1,7]", "[7,1]"},
               {"[1]", "[1,2"});
}

TEST(JsonValues, MatchExactlyOneBranchOfAOneOf) {
  expect_texts(R"({"oneOf": [{"type": "integer", "maximum": 10}, {"type": "integer", "minimum": 5}]})",
               {"4", "11", "70"}, {});
  expect_texts(
      R"({"type": "object", "properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
      {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,)"});
  expect_texts(
      R"({"oneOf": [{"type": "array", "items": {"type": "null"}}, {"type": "array", "items": {"const": 1}}]})",
      {"[null]", "[1,1]"}, {"[]"});
}

TEST(JsonValues, AreOfTheTypesThatASchemaWithoutOneSpeaksOf) {
  expect_texts(R"({"properties": {"a": {"minimum": 3}, "b": {"description": "Any."}}})",
               {R"({"a":3,"b":null})"}, {"1", R"({"a":")"});
  expect_texts(R"({"anyOf": [{"required": ["a"]}, {"type": "string"}]})", {R"({"a":3})", R"("a")"}, {"1"});
}

TEST(JsonValues, HaveBoundedWhiteSpaceAndDepth) {
  expect_texts("{}", {"[" + std::string(32, ' ') + "]"},
               {" ", "[] ", "[" + std::string(33, ' '), std::string(101, '[')});
}

TEST(JsonSchemas, AreRefusedIfNoValueCanBeWritten) {
  const auto compile_schema = [](const char* schema) {
    return [=] { grammar_of(Source::Notation::kOpenSchema, schema); };
  };
  for (const char* schema :
       {R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})",
        R"({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}})",
        R"({"type": "array", "items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3})"}) {
    EXPECT_THAT(compile_schema(schema), fails_with("no value can satisfy it")) << schema;
  }
  EXPECT_THAT(compile_schema(R"({"type": "array", "not": {"uniqueItems": true}})"),
              fails_with("#/not/uniqueItems", "cannot be enforced"));
}

TEST(JsonSchemas, ThatAreLooseAreEnforcedAsFarAsTheyCanBe) {
  const auto partly =
      grammar_of(Source::Notation::kLooseSchema,
                 R"({"type": "object", "properties": {"a": {"type": "string", "pattern": "(.)\\1"}}})");
  EXPECT_TRUE(takes(*partly, R"({"a": "xy"})"));
  EXPECT_FALSE(takes(*partly, R"({"a": 1})"));
  const auto impossible = grammar_of(Source::Notation::kLooseSchema,
                                     R"({"type": "object", "minProperties": 2, "maxProperties": 1})");
  EXPECT_TRUE(takes(*impossible, R"({"a": 1})"));
  EXPECT_FALSE(takes(*impossible, "1"));
}

}  // namespace
}  // namespace quire::grammar
