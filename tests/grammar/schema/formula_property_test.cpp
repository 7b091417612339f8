// Random schemas against a validator that reads the keywords as the 2020-12 standard words them.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <set>

#include "grammar/schema/formula.h"

namespace quire::grammar {
namespace {

// The names of the members, or the indices of the items, that a schema evaluates. Nothing if it fails.
using Evaluated = std::optional<std::set<std::string>>;

// The only patterns are a letter, and `kBrokenPattern`, which stands for the letter a.
constexpr std::string_view kBrokenPattern = "a(";

bool has_match(const std::string& text, const std::string& pattern) {
  return text.find(pattern[0]) != std::string::npos;
}

bool obeys_assertion(const Json& value, const std::string& keyword, const Json& argument) {
  if (keyword == "type") return argument == value.type_name();
  if (keyword == "const") return nlohmann::json(argument) == nlohmann::json(value);
  if (keyword == "minimum") return !value.is_number() || value >= argument;
  if (keyword == "pattern") return !value.is_string() || has_match(value, argument);
  if (keyword == "minItems") return !value.is_array() || value.size() >= argument;
  if (keyword == "maxProperties") return !value.is_object() || value.size() <= argument;
  return keyword != "required" || !value.is_object() || value.contains(argument[0].get<std::string>());
}

class Evaluation {
 public:
  static Evaluated of(const Json& schema, const Json& value) {
    if (schema == false) return std::nullopt;
    Evaluation evaluation(schema, value);
    if (schema.is_object()) {
      for (const auto& [keyword, argument] : schema.items()) {
        evaluation.holds_ &=
            obeys_assertion(value, keyword, argument) && evaluation.apply_in_place(keyword, argument);
      }
      if (value.is_array()) evaluation.apply_to_items();
      if (value.is_object()) evaluation.apply_to_members();
    }
    return evaluation.holds_ ? Evaluated(evaluation.evaluated_) : std::nullopt;
  }

 private:
  Evaluation(const Json& schema, const Json& value) : schema_(schema), value_(value) {}

  bool passes(const Json& subschema) {
    Evaluated evaluated = of(subschema, value_);
    if (evaluated) evaluated_.merge(*evaluated);
    return evaluated.has_value();
  }

  bool apply_in_place(const std::string& keyword, const Json& argument) {
    if (keyword == "not") return !of(argument, value_);
    if (keyword == "if") return passes(schema_.value(passes(argument) ? "then" : "else", Json(true)));
    if (keyword == "dependentSchemas")
      return !value_.contains(argument.begin().key()) || passes(argument.front());
    if (!keyword.ends_with("Of")) return true;
    const auto passed =
        std::count_if(argument.begin(), argument.end(), [&](const Json& branch) { return passes(branch); });
    if (keyword == "allOf") return passed == std::ssize(argument);
    return keyword == "anyOf" ? passed > 0 : passed == 1;
  }

  void apply(const Json& subschema, const std::string& key, const Json& child) {
    holds_ &= of(subschema, child).has_value();
    evaluated_.insert(key);
  }

  void apply_to_items() {
    const Json prefix = schema_.value("prefixItems", Json::array());
    bool contains = !schema_.contains("contains");
    for (std::size_t i = 0; i < value_.size(); ++i) {
      const std::string key = std::to_string(i);
      if (i < prefix.size()) apply(prefix[i], key, value_[i]);
      if (i >= prefix.size() && schema_.contains("items")) apply(schema_["items"], key, value_[i]);
      if (schema_.contains("contains") && of(schema_["contains"], value_[i])) {
        contains = true;
        evaluated_.insert(key);
      }
      if (schema_.contains("unevaluatedItems") && !evaluated_.contains(key))
        apply(schema_["unevaluatedItems"], key, value_[i]);
    }
    holds_ &= contains;
  }

  void apply_to_members() {
    const Json properties = schema_.value("properties", Json::object());
    const Json patterns = schema_.value("patternProperties", Json::object());
    for (const auto& [name, member] : value_.items()) {
      const bool is_matched = !patterns.empty() && has_match(name, patterns.begin().key());
      if (is_matched) apply(patterns.front(), name, member);
      if (properties.contains(name)) {
        apply(properties[name], name, member);
      } else if (!is_matched && schema_.contains("additionalProperties")) {
        apply(schema_["additionalProperties"], name, member);
      }
      if (schema_.contains("unevaluatedProperties") && !evaluated_.contains(name)) {
        apply(schema_["unevaluatedProperties"], name, member);
      }
      holds_ &= of(schema_.value("propertyNames", Json(true)), name).has_value();
    }
  }

  const Json& schema_;
  const Json& value_;
  bool holds_ = true;
  std::set<std::string> evaluated_;
};

class RandomJson {
 public:
  RandomJson(unsigned seed, std::string pattern) : random_(seed), pattern_(std::move(pattern)) {}

  Json value(int depth) {
    const int kind = depth == 0 ? below(3) : below(9);
    if (kind == 0) return nullptr;
    if (kind == 1) return below(3);
    if (kind == 2) return name();
    Json container = kind < 6 ? Json::array() : Json::object();
    for (int i = below(4); i > 0; --i)
      (kind < 6 ? container.emplace_back() : container[name()]) = value(depth - 1);
    return container;
  }

  Json schema(int depth) {
    if (below(depth == 0 ? 2 : 8) == 0) return below(3) != 0;
    Json keywords = Json::object();
    for (int i = 1 + below(depth + 1); i > 0; --i)
      depth == 0 || below(5) == 0 ? add_assertion(keywords) : add_applicator(keywords, depth - 1);
    return keywords;
  }

 private:
  int below(int count) { return static_cast<int>(random_() % count); }
  std::string one_of(std::initializer_list<const char*> texts) {
    return texts.begin()[below(static_cast<int>(texts.size()))];
  }
  std::string name() { return one_of({"a", "b", "ab", "c"}); }

  void add_assertion(Json& keywords) {
    const std::string keyword =
        one_of({"type", "const", "minimum", "pattern", "pattern", "minItems", "maxProperties", "required"});
    Json argument = 1 + below(2);
    if (keyword == "type") argument = one_of({"null", "number", "string", "array", "object"});
    if (keyword == "const") argument = value(below(2));
    if (keyword == "pattern") argument = pattern_;
    if (keyword == "required") argument = Json::array({name()});
    keywords[keyword] = argument;
  }

  void add_applicator(Json& keywords, int depth) {
    const std::string keyword =
        one_of({"allOf", "anyOf", "oneOf", "not", "if", "dependentSchemas", "prefixItems", "items",
                "contains", "unevaluatedItems", "properties", "properties", "patternProperties",
                "additionalProperties", "propertyNames", "unevaluatedProperties"});
    Json argument = schema(depth);
    if (keyword.ends_with("Of") || keyword == "prefixItems") {
      argument = Json::array({argument});
      for (int i = below(3); i > 0; --i) argument.push_back(schema(depth));
    }
    if (keyword == "properties" || keyword == "dependentSchemas")
      argument = Json::object({{name(), argument}});
    if (keyword == "patternProperties") argument = Json::object({{pattern_, argument}});
    keywords[keyword] = argument;
    for (int i = 0; keyword == "if" && i < 2; ++i) keywords[one_of({"then", "else"})] = schema(depth);
  }

  std::mt19937 random_;
  std::string pattern_;
};

struct Outcomes {
  int valid = 0;
  int rejected = 0;
  int let_through = 0;
};

// No valid value may be rejected.
Outcomes try_random_schemas(std::string_view pattern, Unenforceable unenforceable) {
  Outcomes outcomes;
  for (unsigned seed = 0; seed < 1500 && !testing::Test::HasFailure(); ++seed) {
    RandomJson random(seed, std::string(pattern));
    Json schema = random.schema(3);
    if (schema.is_object() && seed % 2 == 0)
      schema["unevaluatedItems"] = schema["unevaluatedProperties"] = false;
    Budget budget(10'000'000, "too much work");
    Formula formula;
    try {
      formula = read_schema(schema, unenforceable, budget);
    } catch (const Refusal& refusal) {
      EXPECT_TRUE(std::string_view(refusal.what()).ends_with("`contains` that may not apply"))
          << refusal.what();
      continue;
    }
    for (int i = 0; i < 16; ++i) {
      const Json value = random.value(2);
      const bool is_admitted = satisfies(value, formula, formula.root, budget);
      if (Evaluation::of(schema, value)) {
        ++outcomes.valid;
        EXPECT_TRUE(is_admitted) << schema << " and " << value;
      } else {
        ++(is_admitted ? outcomes.let_through : outcomes.rejected);
      }
    }
  }
  return outcomes;
}

TEST(RandomSchemas, MeanWhatTheStandardSays) {
  const Outcomes outcomes = try_random_schemas("a", Unenforceable::kRefuse);
  EXPECT_EQ(outcomes.let_through, 0);
  EXPECT_GT(outcomes.valid, 5000);
  EXPECT_GT(outcomes.rejected, 5000);
}

TEST(RandomSchemas, AdmitMoreAndNeverLessWhenAKeywordIsIgnored) {
  const Outcomes outcomes = try_random_schemas(kBrokenPattern, Unenforceable::kIgnore);
  EXPECT_GT(outcomes.let_through, 100);
  EXPECT_GT(outcomes.rejected, 5000);
}

}  // namespace
}  // namespace quire::grammar
