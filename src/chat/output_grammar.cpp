#include "chat/output_grammar.h"

#include <algorithm>

namespace quire::chat {
namespace {

using grammar::Constraint;
using grammar::Expression;
using grammar::Source;
using namespace grammar::expr;  // NOLINT(google-build-using-namespace): this file writes grammars.

Expression literal(std::string_view text) { return Literal{std::string(text)}; }
Expression maybe(Expression part) { return Repeat{{std::move(part)}, 0, 1}; }

class GrammarWriter {
 public:
  GrammarWriter(const Conversation& conversation, const TemplateTraits& traits, Constraint& constraint)
      : conversation_(conversation), traits_(traits), constraint_(constraint) {}

  Expression calls() {
    const Expression opener = spelled(syntax().opener);
    return Sequence{{syntax().needs_opener() ? opener : maybe(opener), calls_after_opener()}};
  }

  // Any text, in which a call that is begun must be completed by the rules.
  Expression text_with_strict_calls() {
    if (syntax().needs_opener()) return FreeText{{trigger(syntax().opener)}, {calls_after_opener()}, true};
    FreeText text{.loops = true};
    for (const Tool& tool : conversation_.tools) {
      if (!tool.strict) continue;
      const Expression rest = Sequence{{arguments(tool), literal(syntax().tail)}};
      for (const std::string& lead : unmarked_call_leads(tool.name)) {
        text.triggers.emplace_back(lead);
        text.after.push_back(rest);
      }
    }
    return text;
  }

  // The newlines are as many as OutputParser drops, so that it takes none from a constrained text.
  Expression after_reasoning(Expression answer, Reasoning reasoning) const {
    const Expression rest = FreeText{{trigger(kThinkCloser)}, {literal("\n\n")}};
    return Sequence{{reasoning == Reasoning::kOpened ? rest : maybe(Sequence{{spelled(kThinkOpener), rest}}),
                     std::move(answer)}};
  }

 private:
  const ToolCallSyntax& syntax() const { return *traits_.calls; }

  std::variant<std::string, Token> trigger(std::string_view marker) const {
    const auto special = traits_.special_markers.find(marker);
    if (special != traits_.special_markers.end()) return special->second;
    return std::string(marker);
  }

  // `text`, with each special token in it asked for by its id.
  Expression spelled(std::string_view text) const {
    for (const auto& [marker, id] : traits_.special_markers) {
      const std::size_t start = text.find(marker);
      if (start == std::string_view::npos) continue;
      return Sequence{
          {spelled(text.substr(0, start)), SpecialToken{id}, spelled(text.substr(start + marker.size()))}};
    }
    return literal(text);
  }

  // They are always an object, though a schema need not say so.
  Expression arguments(const Tool& tool) {
    if (!tool.strict && conversation_.tool_choice != ToolChoice::kRequired) {
      if (!any_object_) any_object_ = constraint_.add(grammar::any_object_source("tools"));
      return *any_object_;
    }
    if (tool.parameters.json().empty()) return literal("{}");
    const Field type = tool.parameters["type"];
    type.expect(!tool.strict || !type || type.json() == "object", R"("object")");
    return constraint_.add({tool.strict ? Source::Notation::kObjectSchema : Source::Notation::kLooseSchema,
                            tool.parameters.json().dump(), tool.parameters.path()});
  }

  Expression call() {
    Choice calls;
    for (const Tool& tool : conversation_.tools) {
      if (conversation_.required_tool.value_or(tool.name) != tool.name) continue;
      const Expression head = spelled(fmt::format("{}{}{}", syntax().head, tool.name, syntax().middle));
      calls.options.emplace_back(Sequence{{head, arguments(tool)}});
    }
    return Sequence{{std::move(calls), spelled(syntax().tail)}};
  }

  Expression calls_after_opener() {
    const Expression one = call();
    Sequence all{{literal(syntax().first), one}};
    // Mistral's SentencePiece models put a space there.
    if (!syntax().first.empty()) all.parts.insert(all.parts.begin(), maybe(literal(" ")));
    if (!conversation_.single_call())
      all.parts.emplace_back(Repeat{{Sequence{{spelled(syntax().separator), one}}}});
    all.parts.push_back(literal(syntax().last));
    return all;
  }

  const Conversation& conversation_;
  const TemplateTraits& traits_;
  Constraint& constraint_;
  std::optional<Expression> any_object_;
};

// The JSON that a message has begun: all of it if it starts as JSON does, or else from its first bracket that
// is still open, as after "Here it is: ".
std::string_view begun_json(std::string_view message, bool may_reason = true) {
  constexpr std::string_view kSpaces = " \n\t\r";
  message.remove_prefix(std::min(message.find_first_not_of(kSpaces), message.size()));
  if (message.find_first_of("{[\"") == 0) {
    return Json::accept(message) ? message.substr(0, message.find_last_not_of(kSpaces) + 1) : message;
  }
  if (const std::size_t closer = message.find(kThinkCloser); closer != std::string_view::npos && may_reason) {
    return begun_json(message.substr(closer + kThinkCloser.size()), /*may_reason=*/false);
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

std::optional<Constraint> output_grammar(const Conversation& conversation, const TemplateTraits& traits,
                                         Reasoning reasoning) {
  Constraint constraint{.field = "tools"};
  GrammarWriter writer(conversation, traits, constraint);
  if (conversation.tool_choice == ToolChoice::kRequired) {
    constraint.start = writer.calls();
  } else if (conversation.constraint) {
    constraint = *conversation.constraint;
    if (conversation.may_call()) constraint.start = Choice{{constraint.start, writer.calls()}};
    if (constraint.is_json && conversation.options.continue_final_message && reasoning == Reasoning::kNone) {
      constraint.lead = begun_json(conversation.messages.back().content);
    }
  } else if (conversation.may_call() && std::ranges::any_of(conversation.tools, &Tool::strict)) {
    constraint.start = writer.text_with_strict_calls();
  } else {
    return std::nullopt;
  }
  if (reasoning != Reasoning::kNone) constraint.start = writer.after_reasoning(constraint.start, reasoning);
  return constraint;
}

}  // namespace quire::chat
