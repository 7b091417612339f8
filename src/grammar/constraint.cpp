#include "grammar/constraint.h"

#include <fmt/ranges.h>

namespace quire::grammar {
namespace {

void append_key(std::string_view text, std::string& key) { key += fmt::format("{}:{}", text.size(), text); }

void append_key(const Expression& expression, std::string& key) {
  const auto append_all = [&](const std::vector<Expression>& parts) {
    for (const Expression& part : parts) append_key(part, key);
  };
  key += fmt::format("({} ", expression.index());
  if (const auto* literal = std::get_if<expr::Literal>(&expression))
    append_key(std::string_view(literal->text), key);
  if (const auto* token = std::get_if<expr::SpecialToken>(&expression)) key += std::to_string(token->id);
  if (const auto* call = std::get_if<expr::Call>(&expression)) key += std::to_string(call->rule);
  if (const auto* sequence = std::get_if<expr::Sequence>(&expression)) append_all(sequence->parts);
  if (const auto* choice = std::get_if<expr::Choice>(&expression)) append_all(choice->options);
  if (const auto* repeat = std::get_if<expr::Repeat>(&expression)) {
    key += fmt::format("{} {}", repeat->least, repeat->most);
    append_all(repeat->body);
  }
  if (const auto* text = std::get_if<expr::FreeText>(&expression)) {
    key += text->loops ? '*' : '1';
    for (const auto& trigger : text->triggers) {
      const auto* id = std::get_if<Token>(&trigger);
      append_key(id ? Expression(expr::SpecialToken{*id}) : expr::Literal{std::get<std::string>(trigger)},
                 key);
    }
    append_all(text->after);
  }
  key += ')';
}

Constraint only(Source source) {
  Constraint constraint;
  constraint.field = source.field;
  constraint.is_json = source.notation <= Source::Notation::kLooseSchema;
  constraint.start = constraint.add(std::move(source));
  return constraint;
}

}  // namespace

std::string Constraint::key() const {
  std::string key;
  append_key(start, key);
  for (const Source& source : sources) {
    key += fmt::format("{} ", fmt::underlying(source.notation));
    append_key(std::string_view(source.text), key);
    append_key(source.expression, key);
    if (const auto& [syntax, special, kinds] = source.writing; syntax)
      key += fmt::format("{} {} {} {} ", fmt::ptr(syntax), special, kinds.named, kinds.others);
  }
  return key + '|' + lead;
}

Constraint any_object(const Field& cause) { return only(any_object_source(cause.path())); }

Constraint json_schema(const Field& schema) {
  schema.expect(schema.json().is_object(), "a JSON schema");
  return only({Source::Notation::kSchema, schema.json().dump(), schema.path()});
}

Constraint regex(const Field& pattern) {
  return only({Source::Notation::kRegex, pattern.as<std::string>(), pattern.path()});
}

Constraint choice(const Field& strings) {
  constexpr std::size_t kMaxChoices = 1 << 16;
  expr::Choice literals;
  for (const Field& item : strings.items(kMaxChoices))
    literals.options.emplace_back(expr::Literal{item.as<std::string>()});
  if (literals.options.empty()) strings.refuse("must not be empty");
  return {.start = std::move(literals), .field = strings.path()};
}

// vLLM tells the two notations apart in the same way.
Constraint gbnf_or_lark(const Field& text) {
  auto rules = text.as<std::string>();
  const bool is_lark = rules.find("::=") == std::string::npos;
  return only({is_lark ? Source::Notation::kLark : Source::Notation::kGbnf, std::move(rules), text.path()});
}

}  // namespace quire::grammar
