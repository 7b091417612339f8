#include "chat/output_grammar.h"

#include <algorithm>

#include "chat/formats/grammar_parts.h"

namespace quire::chat {
namespace {

// A call may come in place of the closer, as OutputParser then takes it for one.
Expression after_reasoning(Expression answer, const TemplateTraits& traits, GrammarParts& parts) {
  const ThinkTags& tags = *traits.tags;
  const auto opened = [&](FreeText rest) -> Expression {
    if (parts.reasoning() == Reasoning::kOpened) return rest;
    return Sequence{{maybe(literal("\n")), parts.spelled(tags.opener), std::move(rest)}};
  };
  const auto then_answer = [&](const FreeText& thought) -> Expression {
    const bool is_optional = parts.reasoning() == Reasoning::kPossible;
    return Sequence{{is_optional ? maybe(opened(thought)) : thought, std::move(answer)}};
  };
  // Families differ in the gap. Only a text that may start with a line break needs all that OutputParser
  // drops.
  const std::optional<grammar::Constraint>& text = parts.conversation().constraint;
  Choice gaps{{literal(tags.gap)}};
  for (std::size_t size = 0; size < tags.gap.size() && (!text || text->is_json); ++size)
    gaps.options.push_back(literal(tags.gap.substr(0, size)));
  FreeText closed{{parts.trigger(tags.closer)}, {std::move(gaps)}};
  if (!parts.conversation().may_call() || !traits.calls->may_start_in_reasoning()) return then_answer(closed);

  const FreeText watched = traits.calls->watched_text(parts);
  closed.triggers.push_back(watched.triggers.front());
  closed.after.push_back(nothing());
  Sequence calls{{watched.after.front()}};
  if (parts.is_text_free()) calls.parts.emplace_back(watched);
  return Choice{{then_answer(closed), opened({closed.triggers, {nothing(), std::move(calls)}})}};
}

// The JSON that a message has begun: all of it if it starts as JSON does, or else from its first bracket that
// is still open, as after "Here it is: ".
std::string_view begun_json(std::string_view message, std::string_view think_closer) {
  constexpr std::string_view kSpaces = " \n\t\r";
  message.remove_prefix(std::min(message.find_first_not_of(kSpaces), message.size()));
  if (message.find_first_of("{[\"") == 0) {
    return Json::accept(message) ? message.substr(0, message.find_last_not_of(kSpaces) + 1) : message;
  }
  if (const std::size_t closer = message.find(think_closer);
      closer != std::string_view::npos && !think_closer.empty()) {
    return begun_json(message.substr(closer + think_closer.size()), "");
  }
  std::size_t start = 0;
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t index = 0; index < message.size(); ++index) {
    const char byte = message[index];
    if (is_in_string && byte == '\\') ++index;
    if (depth > 0 && byte == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if ((byte == '{' || byte == '[') && depth++ == 0) start = index;
    if ((byte == '}' || byte == ']') && depth > 0) --depth;
  }
  return depth > 0 ? message.substr(start) : std::string_view();
}

}  // namespace

std::optional<grammar::Constraint> output_grammar(const Conversation& conversation,
                                                  const TemplateTraits& traits, Reasoning reasoning) {
  const bool is_forced = conversation.tool_choice == ToolChoice::kRequired;
  const bool has_strict_calls =
      conversation.may_call() && std::ranges::any_of(conversation.tools, &Tool::strict);
  if (!is_forced && !conversation.constraint && !has_strict_calls) return std::nullopt;

  grammar::Constraint constraint{.field = "tools"};
  if (conversation.constraint && !is_forced) constraint = *conversation.constraint;
  if (constraint.is_json && conversation.options.continue_final_message && reasoning == Reasoning::kNone)
    constraint.lead = begun_json(conversation.messages.back().content, traits.tags->closer);

  GrammarParts parts(conversation, traits.special_markers, reasoning, constraint);
  Expression output = traits.calls->answer(parts);
  if (reasoning != Reasoning::kNone && !traits.calls->has_channels())
    output = after_reasoning(std::move(output), traits, parts);
  constraint.start = std::move(output);
  return constraint;
}

}  // namespace quire::chat
