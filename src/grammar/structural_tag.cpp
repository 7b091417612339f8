#include "grammar/structural_tag.h"

#include <charconv>

#include "grammar/schema.h"

namespace quire::tag {
namespace {

// Room for any indentation that a model likes, while one that loves spaces must still get to the end.
constexpr int kMaxWhitespace = 32;
constexpr int kMostUnrolledRepeats = 128;

Json json_that_obeys(const Json& rules) {
  return {{"type", "json_schema"}, {"json_schema", rules}, {"max_whitespace_cnt", kMaxWhitespace}};
}

}  // namespace

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }

Json token(Token id) { return {{"type", "token"}, {"token", id}}; }

Json sequence(const std::vector<Json>& tags) { return {{"type", "sequence"}, {"elements", tags}}; }

Json one_of(const std::vector<Json>& tags) { return {{"type", "or"}, {"elements", tags}}; }

Json maybe(const Json& tag) { return {{"type", "optional"}, {"content", tag}}; }

Json repeated(const Json& tag) { return {{"type", "star"}, {"content", tag}}; }

Json any_object() { return json_that_obeys({{"type", "object"}, {"additionalProperties", true}}); }

Json json_schema(const Field& schema, const char* type) {
  schema.expect(schema.json().is_object(), "a JSON schema");
  return json_that_obeys(enforceable_schema(schema, type));
}

// XGrammar has two ways with a regex. As one automaton, a mask takes microseconds unless a repeat count is
// over 128. As rules, such counts are quick, but nested repeats such as (\w+ ?)+ take a thousand times as
// long.
Json regex(const Field& pattern) {
  check_regex(pattern);
  const auto text = pattern.as<std::string>();
  bool has_long_repeat = false;
  for (std::size_t i = 0; i + 1 < text.size(); ++i) {
    int count = 0;
    if (text[i] == '{' || text[i] == ',') std::from_chars(&text[i + 1], text.data() + text.size(), count);
    has_long_repeat = has_long_repeat || count > kMostUnrolledRepeats;
  }
  if (has_long_repeat) return {{"type", "regex"}, {"pattern", text}};
  return {{"type", "grammar"}, {"grammar", fmt::format("root ::= Regex({})", pattern.json().dump())}};
}

Json choice(const Field& strings) {
  check_grammar_size(strings);
  std::vector<Json> literals;
  for (const Field& item : strings.items(kMaxGrammarBytes))
    literals.push_back(literal(item.as<std::string>()));
  if (literals.empty()) strings.refuse("must not be empty");
  return one_of(literals);
}

// vLLM tells the two notations apart in the same way.
Json grammar(const Field& text) {
  check_grammar_size(text);
  const auto rules = text.as<std::string>();
  return {{"type", "grammar"},
          {"grammar", rules},
          {"syntax", rules.find("::=") == std::string::npos ? "lark" : "ebnf"}};
}

}  // namespace quire::tag
