#include "api/shape.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "api/limits.h"
#include "api/schema.h"
#include "base/json.h"

namespace quire::api {
namespace {

// Room for any indentation that a model likes, while one that loves spaces must still get to the end.
constexpr int kMaxWhitespace = 32;
constexpr int kMostUnrolledRepeats = 128;

// vLLM takes a schema as a value or as its text.
Json json_format(const Field& schema) {
  if (!schema.json().is_string()) return schema_format(schema);
  Json value;
  try {
    value = parse_json_object<Json>(schema.as<std::string>());
  } catch (const std::runtime_error& error) {
    schema.refuse("cannot be read: {}", error.what());
  }
  return schema_format(schema.with_value(std::move(value)));
}

// XGrammar has two ways with a regex. As one automaton, a mask takes microseconds unless a repeat count is
// over 128. As rules, such counts are quick, but nested repeats such as (\w+ ?)+ take a thousand times as
// long.
Json regex_format(const Field& regex) {
  check_regex(regex);
  const auto pattern = regex.as<std::string>();
  bool has_long_repeat = false;
  for (std::size_t i = 0; i + 1 < pattern.size(); ++i) {
    int count = 0;
    if (pattern[i] == '{' || pattern[i] == ',')
      std::from_chars(&pattern[i + 1], pattern.data() + pattern.size(), count);
    has_long_repeat = has_long_repeat || count > kMostUnrolledRepeats;
  }
  if (has_long_repeat) return {{"type", "regex"}, {"pattern", pattern}};
  return {{"type", "grammar"}, {"grammar", fmt::format("root ::= Regex({})", regex.json().dump())}};
}

Json choice_format(const Field& choices) {
  check_grammar_size(choices);
  std::vector<Json> elements;
  for (const Field& choice : choices.items(kMaxGrammarBytes)) {
    elements.push_back(literal(choice.as<std::string>()));
  }
  if (elements.empty()) choices.refuse("must not be empty");
  return one_of(elements);
}

// vLLM tells the two notations apart in the same way.
Json grammar_format(const Field& grammar) {
  check_grammar_size(grammar);
  const auto text = grammar.as<std::string>();
  return {{"type", "grammar"},
          {"grammar", text},
          {"syntax", text.find("::=") == std::string::npos ? "lark" : "ebnf"}};
}

struct Form {
  const char* key;       // In structured_outputs.
  const char* old_name;  // In the body, as vLLM had it.
  Json (*read)(const Field&);
};

constexpr std::array kForms = {
    Form{"json", "guided_json", json_format},
    Form{"regex", "guided_regex", regex_format},
    Form{"choice", "guided_choice", choice_format},
    Form{"grammar", "guided_grammar", grammar_format},
};

// Null for plain text.
Json response_format(const Field& format) {
  const auto type = format["type"].as<std::string>();
  if (type == "text") return nullptr;
  format["type"].expect(type == "json_object" || type == "json_schema", "text, json_object or json_schema");
  // llama.cpp, Fireworks and Together have the schema one level up, and with either type.
  const Field schema = one_spelling({format["json_schema"]["schema"], format["schema"]});
  return type == "json_object" && !schema && !format["json_schema"] ? object_format() : schema_format(schema);
}

}  // namespace

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }

Json one_of(const std::vector<Json>& formats) { return {{"type", "or"}, {"elements", formats}}; }

Json schema_format(const Field& schema, const char* type) {
  schema.expect(schema.json().is_object(), "a JSON schema");
  return {{"type", "json_schema"},
          {"json_schema", enforceable_schema(schema, type)},
          {"max_whitespace_cnt", kMaxWhitespace}};
}

Json object_format() { return schema_format(Field(Json{{"type", "object"}}, refuse_request)); }

std::optional<Shape> read_shape(const Field& body) {
  std::optional<Shape> shape;
  const auto take = [&](const Field& field, const Json& format) {
    if (format.is_null()) return;
    if (shape) field.refuse("cannot be combined with '{}'", shape->field);
    shape = {format.dump(), field.path()};
  };
  if (const Field format = body["response_format"]) take(format, response_format(format));

  const Field options = body["structured_outputs"];
  for (const Field& field :
       {options["structural_tag"], options["whitespace_pattern"], options["disable_any_whitespace"]}) {
    field.refuse_unless(false);
  }
  if (options["json_object"].value_or(false)) take(options["json_object"], object_format());
  for (const Form& form : kForms) {
    for (const Field& field : {options[form.key], body[form.old_name]}) {
      if (field) take(field, form.read(field));
    }
  }
  // The names of llama.cpp and SGLang, whose clients send an empty string for none.
  for (const auto& [key, read] :
       {std::pair{"json_schema", &json_format}, std::pair{"regex", &regex_format},
        std::pair{"grammar", &grammar_format}, std::pair{"ebnf", &grammar_format}}) {
    if (const Field field = body[key].unless("")) take(field, read(field));
  }
  if (!shape && options && !options.json().empty()) {
    options.refuse("needs one of json, json_object, regex, choice and grammar");
  }
  return shape;
}

}  // namespace quire::api
