#include "api/answer_shape.h"

#include <algorithm>

#include "api/limits.h"
#include "api/shape.h"

namespace quire::api {
namespace {

// Further makers of XGrammar's formats.
Json token(Token id) { return {{"type", "token"}, {"token", id}}; }
Json sequence(const std::vector<Json>& formats) { return {{"type", "sequence"}, {"elements", formats}}; }
Json maybe(const Json& format) { return {{"type", "optional"}, {"content", format}}; }
Json repeated(const Json& format) { return {{"type", "star"}, {"content", format}}; }

// `text`, with each special token in it asked for by its id.
Json spelled(std::string_view text, const Dialect& dialect) {
  for (const auto& [marker, id] : dialect.special_markers) {
    const std::size_t start = text.find(marker);
    if (start == std::string_view::npos) continue;
    return sequence({spelled(text.substr(0, start), dialect), token(id),
                     spelled(text.substr(start + marker.size()), dialect)});
  }
  return literal(text);
}

// They are always an object, though a schema need not say so.
Json arguments_format(const Tool& tool, bool enforced) {
  if (!enforced) return object_format();
  if (tool.parameters.json().empty()) return literal("{}");
  const Field type = tool.parameters["type"];
  type.expect(!type || type.json() == "object", R"("object")");
  return schema_format(tool.parameters, "object");
}

// The whole is checked again, but a schema can grow much as it is read.
void spend_bytes(const Json& format, std::size_t& bytes) {
  bytes += format.dump().size();
  if (bytes <= kMaxShapeBytes) return;
  throw InvalidRequest(
      "tools", fmt::format("'tools' has more than the limit of {} bytes of schemas.", kMaxShapeBytes));
}

Json call_format(const Conversation& conversation, const Dialect& dialect) {
  const CallSyntax& syntax = *dialect.calls;
  std::vector<Json> calls;
  std::size_t bytes = 0;
  for (const Tool& tool : conversation.tools) {
    if (conversation.required_tool.value_or(tool.name) != tool.name) continue;
    calls.push_back(
        sequence({spelled(fmt::format("{}{}{}", syntax.head, tool.name, syntax.middle), dialect),
                  arguments_format(tool, tool.strict || conversation.tool_choice == ToolChoice::kRequired)}));
    spend_bytes(calls.back(), bytes);
  }
  return sequence({one_of(calls), spelled(syntax.tail, dialect)});
}

Json calls_after_opener(const Conversation& conversation, const Dialect& dialect) {
  const CallSyntax& syntax = *dialect.calls;
  const Json call = call_format(conversation, dialect);
  std::vector<Json> formats = {literal(syntax.first), call};
  // Mistral's SentencePiece models put a space there.
  if (!syntax.first.empty()) formats.insert(formats.begin(), maybe(literal(" ")));
  if (!conversation.single_call())
    formats.push_back(repeated(sequence({spelled(syntax.separator, dialect), call})));
  formats.push_back(literal(syntax.last));
  return sequence(formats);
}

Json calls_format(const Conversation& conversation, const Dialect& dialect) {
  const Json opener = spelled(dialect.calls->opener, dialect);
  return sequence(
      {dialect.calls->needs_opener() ? opener : maybe(opener), calls_after_opener(conversation, dialect)});
}

// Any text, in which a call that is begun must be completed by the rules.
Json text_with_strict_calls(const Conversation& conversation, const Dialect& dialect) {
  const CallSyntax& syntax = *dialect.calls;
  Json format = {{"type", "dispatch"}, {"rules", Json::array()}};
  std::size_t bytes = 0;
  const auto add_rule = [&](const Json& trigger, const Json& rest) {
    spend_bytes(rest, bytes);
    format["rules"].push_back(Json::array({trigger, rest}));
  };
  if (!syntax.needs_opener()) {
    for (const Tool& tool : conversation.tools) {
      if (!tool.strict) continue;
      const Json rest = sequence({arguments_format(tool, /*enforced=*/true), literal(syntax.tail)});
      for (const std::string& lead : unmarked_call_leads(tool.name)) add_rule(lead, rest);
    }
  } else if (dialect.special_markers.contains(syntax.opener)) {
    format["type"] = "token_dispatch";
    add_rule(dialect.special_markers.at(syntax.opener), calls_after_opener(conversation, dialect));
  } else {
    add_rule(syntax.opener, calls_after_opener(conversation, dialect));
  }
  return format;
}

// The newlines are as many as AnswerParser drops, so that it takes none from a shaped text.
Json after_thought(const Json& format, const Dialect& dialect, Thinking thinking) {
  const auto special = dialect.special_markers.find(kThinkCloser);
  const Json words = special == dialect.special_markers.end()
                         ? Json{{"type", "any_text"}, {"excludes", Json::array({kThinkCloser})}}
                         : Json{{"type", "any_tokens"}, {"exclude_tokens", Json::array({special->second})}};
  const Json rest = sequence({words, spelled(kThinkCloser, dialect), literal("\n\n")});
  return sequence(
      {thinking == Thinking::kOpened ? rest : maybe(sequence({spelled(kThinkOpener, dialect), rest})),
       format});
}

}  // namespace

std::optional<Shape> answer_shape(const Conversation& conversation, const Dialect& dialect,
                                  Thinking thinking) {
  Json format;
  std::string field = "tools";
  if (conversation.tool_choice == ToolChoice::kRequired) {
    format = calls_format(conversation, dialect);
  } else if (conversation.shape) {
    format = Json::parse(conversation.shape->format);
    if (conversation.may_call()) format = one_of({format, calls_format(conversation, dialect)});
    field = conversation.shape->field;
  } else if (conversation.may_call() && std::ranges::any_of(conversation.tools, &Tool::strict)) {
    format = text_with_strict_calls(conversation, dialect);
  } else {
    return std::nullopt;
  }
  if (thinking != Thinking::kNone) format = after_thought(format, dialect, thinking);
  return Shape{format.dump(), field};
}

}  // namespace quire::api
