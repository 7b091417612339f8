#include "chat/output_grammar.h"

#include <algorithm>

#include "text/prompt_encoder.h"

namespace quire::chat {
namespace {

using tag::literal;
using tag::maybe;
using tag::one_of;
using tag::sequence;

// `text`, with each special token in it asked for by its id.
Json spelled(std::string_view text, const TemplateTraits& traits) {
  for (const auto& [marker, id] : traits.special_markers) {
    const std::size_t start = text.find(marker);
    if (start == std::string_view::npos) continue;
    return sequence({spelled(text.substr(0, start), traits), tag::token(id),
                     spelled(text.substr(start + marker.size()), traits)});
  }
  return literal(text);
}

// They are always an object, though a schema need not say so.
Json arguments_tag(const Tool& tool, bool enforced) {
  if (!enforced) return tag::any_object();
  if (tool.parameters.json().empty()) return literal("{}");
  const Field type = tool.parameters["type"];
  type.expect(!type || type.json() == "object", R"("object")");
  return tag::json_schema(tool.parameters, "object");
}

// The whole is checked again, but a schema can grow much as it is read.
void spend_bytes(const Json& rule, std::size_t& bytes) {
  bytes += rule.dump().size();
  if (bytes > kMaxGrammarSourceBytes) {
    throw ChatRefusal(fmt::format("has more than the limit of {} bytes of schemas", kMaxGrammarSourceBytes));
  }
}

Json call_tag(const Conversation& conversation, const TemplateTraits& traits) {
  const ToolCallSyntax& syntax = *traits.calls;
  std::vector<Json> calls;
  std::size_t bytes = 0;
  for (const Tool& tool : conversation.tools) {
    if (conversation.required_tool.value_or(tool.name) != tool.name) continue;
    calls.push_back(
        sequence({spelled(fmt::format("{}{}{}", syntax.head, tool.name, syntax.middle), traits),
                  arguments_tag(tool, tool.strict || conversation.tool_choice == ToolChoice::kRequired)}));
    spend_bytes(calls.back(), bytes);
  }
  return sequence({one_of(calls), spelled(syntax.tail, traits)});
}

Json calls_after_opener(const Conversation& conversation, const TemplateTraits& traits) {
  const ToolCallSyntax& syntax = *traits.calls;
  const Json call = call_tag(conversation, traits);
  std::vector<Json> elements = {literal(syntax.first), call};
  // Mistral's SentencePiece models put a space there.
  if (!syntax.first.empty()) elements.insert(elements.begin(), maybe(literal(" ")));
  if (!conversation.single_call())
    elements.push_back(tag::repeated(sequence({spelled(syntax.separator, traits), call})));
  elements.push_back(literal(syntax.last));
  return sequence(elements);
}

Json calls_tag(const Conversation& conversation, const TemplateTraits& traits) {
  const Json opener = spelled(traits.calls->opener, traits);
  return sequence(
      {traits.calls->needs_opener() ? opener : maybe(opener), calls_after_opener(conversation, traits)});
}

// Any text, in which a call that is begun must be completed by the rules.
Json text_with_strict_calls(const Conversation& conversation, const TemplateTraits& traits) {
  const ToolCallSyntax& syntax = *traits.calls;
  Json rule = {{"type", "dispatch"}, {"rules", Json::array()}};
  std::size_t bytes = 0;
  const auto add_rule = [&](const Json& trigger, const Json& rest) {
    spend_bytes(rest, bytes);
    rule["rules"].push_back(Json::array({trigger, rest}));
  };
  if (!syntax.needs_opener()) {
    for (const Tool& tool : conversation.tools) {
      if (!tool.strict) continue;
      const Json rest = sequence({arguments_tag(tool, /*enforced=*/true), literal(syntax.tail)});
      for (const std::string& lead : unmarked_call_leads(tool.name)) add_rule(lead, rest);
    }
  } else if (traits.special_markers.contains(syntax.opener)) {
    rule["type"] = "token_dispatch";
    add_rule(traits.special_markers.at(syntax.opener), calls_after_opener(conversation, traits));
  } else {
    add_rule(syntax.opener, calls_after_opener(conversation, traits));
  }
  return rule;
}

// The newlines are as many as OutputParser drops, so that it takes none from a constrained text.
Json after_reasoning(const Json& rule, const TemplateTraits& traits, Reasoning reasoning) {
  const auto special = traits.special_markers.find(kThinkCloser);
  const Json words = special == traits.special_markers.end()
                         ? Json{{"type", "any_text"}, {"excludes", Json::array({kThinkCloser})}}
                         : Json{{"type", "any_tokens"}, {"exclude_tokens", Json::array({special->second})}};
  const Json rest = sequence({words, spelled(kThinkCloser, traits), literal("\n\n")});
  return sequence(
      {reasoning == Reasoning::kOpened ? rest : maybe(sequence({spelled(kThinkOpener, traits), rest})),
       rule});
}

}  // namespace

std::optional<GrammarSource> output_grammar(const Conversation& conversation, const TemplateTraits& traits,
                                            Reasoning reasoning) {
  Json rule;
  std::string field = "tools";
  if (conversation.tool_choice == ToolChoice::kRequired) {
    rule = calls_tag(conversation, traits);
  } else if (conversation.constraint) {
    rule = Json::parse(conversation.constraint->tag);
    if (conversation.may_call()) rule = one_of({rule, calls_tag(conversation, traits)});
    field = conversation.constraint->field;
  } else if (conversation.may_call() && std::ranges::any_of(conversation.tools, &Tool::strict)) {
    rule = text_with_strict_calls(conversation, traits);
  } else {
    return std::nullopt;
  }
  if (reasoning != Reasoning::kNone) rule = after_reasoning(rule, traits, reasoning);
  return GrammarSource{rule.dump(), field};
}

}  // namespace quire::chat
