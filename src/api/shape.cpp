#include "api/shape.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "api/schema.h"
#include "base/json.h"

namespace quire::api {
namespace {

// Room for any indentation that a model likes, while one that loves spaces must still get to the end.
constexpr int kMaxWhitespace = 32;
constexpr std::size_t kMaxChoices = 16384;

// vLLM takes JSON as a value or as its text.
template <auto read>
Json read_value_or_text(const Field& field) {
  if (!field.json().is_string()) return read(field);
  Json value;
  try {
    value = parse_json_object<Json>(field.as<std::string>());
  } catch (const std::runtime_error& error) {
    field.refuse("cannot be read: {}", error.what());
  }
  return read(Field(value, field.path()));
}

Json regex_format(const Field& regex) { return {{"type", "regex"}, {"pattern", regex.as<std::string>()}}; }

Json choice_format(const Field& choices) {
  Json elements = Json::array();
  for (const Field& choice : choices.items(kMaxChoices)) {
    elements.push_back({{"type", "const_string"}, {"value", choice.as<std::string>()}});
  }
  if (elements.empty()) choices.refuse("must not be empty");
  return {{"type", "or"}, {"elements", std::move(elements)}};
}

// vLLM tells the two notations apart in the same way.
Json grammar_format(const Field& grammar) {
  const auto text = grammar.as<std::string>();
  return {{"type", "grammar"},
          {"grammar", text},
          {"syntax", text.find("::=") == std::string::npos ? "lark" : "ebnf"}};
}

Json tag_format(const Field& tag) {
  tag["format"].expect(tag["format"].json().is_object(), "one of XGrammar's formats");
  return tag["format"].json();
}

struct Form {
  const char* key;       // In structured_outputs.
  const char* old_name;  // In the body.
  Json (*read)(const Field&);
};

constexpr std::array kForms = {
    Form{"json", "guided_json", read_value_or_text<schema_format>},
    Form{"regex", "guided_regex", regex_format},
    Form{"choice", "guided_choice", choice_format},
    Form{"grammar", "guided_grammar", grammar_format},
    Form{"structural_tag", "structural_tag", read_value_or_text<tag_format>},
};

// Null for plain text.
Json response_format(const Field& format) {
  const auto type = format["type"].as<std::string>();
  if (type == "json_object") return object_format();
  if (type == "json_schema") return schema_format(format["json_schema"]["schema"]);
  if (type == "structural_tag") return tag_format(format);
  format["type"].expect(type == "text", "text, json_object, json_schema or structural_tag");
  return nullptr;
}

void refuse_whitespace_options(const Field& body) {
  const Field options = body["structured_outputs"];
  for (const Field& field : {body["guided_whitespace_pattern"], options["whitespace_pattern"],
                             options["disable_any_whitespace"]}) {
    if (field && field.json() != false) field.refuse("is not supported");
  }
}

}  // namespace

Json schema_format(const Field& schema) {
  schema.expect(schema.json().is_object(), "a JSON schema");
  return {{"type", "json_schema"},
          {"json_schema", enforceable_schema(schema)},
          {"max_whitespace_cnt", kMaxWhitespace}};
}

Json object_format() { return schema_format(Field(Json{{"type", "object"}})); }

std::optional<Shape> read_shape(const Field& body) {
  std::optional<Shape> shape;
  const auto take = [&](const Field& field, const Json& format) {
    if (format.is_null()) return;
    if (shape) field.refuse("cannot be combined with '{}'", shape->field);
    shape = {format.dump(), field.path()};
  };
  if (const Field format = body["response_format"]) take(format, response_format(format));

  const Field options = body["structured_outputs"];
  if (options["json_object"].value_or(false)) take(options["json_object"], object_format());
  for (const Form& form : kForms) {
    for (const Field& field : {options[form.key], body[form.old_name]}) {
      if (field) take(field, form.read(field));
    }
  }
  if (!shape && options && !options.json().empty()) {
    options.refuse("needs one of json, json_object, regex, choice, grammar and structural_tag");
  }
  refuse_whitespace_options(body);
  return shape;
}

}  // namespace quire::api
