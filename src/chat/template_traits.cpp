#include "chat/template_traits.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "chat/parsers/output_parser.h"
#include "chat/template_input.h"

namespace quire::chat {
namespace {

constexpr std::array kSyntaxes = {&kHermesCalls, &kMistralArrayCalls, &kMistralNamedCalls, &kLlama3Calls};

std::string without_blanks(std::string text) {
  std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n'; });
  return text;
}

constexpr NoTools kWithTool = NoTools::kListedAnyway;

// What a template makes of a conversation. Nothing is in it if the template refuses.
class Probe {
 public:
  Probe(const ChatTemplate& chat_template, const Json& messages, NoTools tools) {
    const char* tool = R"([{"type": "function", "function": {
      "name": "probe", "description": "ProbeTool", "parameters": {
        "type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": ["key"]}}}])";
    Json variables = Json::object();
    if (tools != NoTools::kNone) variables["tools"] = Json::parse(tools == NoTools::kEmptyList ? "[]" : tool);
    try {
      text_ = without_blanks(chat_template.render(messages, variables, {}).str());
    } catch (const std::runtime_error& refusal) {
      spdlog::debug("The chat template refuses a probe: {}", refusal.what());
    }
  }

  bool has(const std::string& text) const { return text_.find(without_blanks(text)) != std::string::npos; }

  bool has_call(int index) const {
    return has(fmt::format("ProbeValue{}", index)) && has(fmt::format("ProbeResult{}", index));
  }

  // Mistral may put an id before or after the arguments.
  bool follows(const ToolCallSyntax& syntax) const {
    const auto call_with = [&](std::string_view id) {
      return fmt::format(R"({}{}{}probe{}{}{{"key":"ProbeValue1"}})",
                         syntax.needs_opener() ? syntax.opener : "", syntax.first, syntax.head, id,
                         syntax.middle);
    };
    return has(call_with("")) || has(call_with("[CALL_ID]call00001"));
  }

 private:
  std::string text_;
};

Json message(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

Json exchange_with_calls(int calls) {
  std::vector<Message> messages = {{Role::kUser, "Hello"}, {Role::kAssistant, ""}};
  for (int index = 1; index <= calls; ++index) {
    const std::string id = fmt::format("call{:05}", index);
    messages[1].tool_calls.push_back({id, "probe", {{"key", fmt::format("ProbeValue{}", index)}}});
    messages.push_back(
        {.role = Role::kTool, .content = fmt::format("ProbeResult{}", index), .tool_call_id = id});
  }
  return template_messages(messages);
}

std::map<std::string_view, Token> find_special_markers(const Tokenizer& tokenizer) {
  std::map<std::string_view, Token> found;
  for (Token id = 0; id < tokenizer.vocab_size(); ++id) {
    if (!tokenizer.is_special(id)) continue;
    for (const ToolCallSyntax* calls : kSyntaxes) {
      for (const std::string_view marker : markers_of({.reasoning = Reasoning::kPossible, .calls = calls})) {
        if (marker == tokenizer.bytes_of(id)) found.emplace(marker, id);
      }
    }
  }
  return found;
}

// A whole token is how the model was trained to close. Without one, the longest piece that goes on from each
// byte.
std::vector<Token> find_closing_tokens(const Tokenizer& tokenizer) {
  std::vector<Token> closing(kThinkCloser.size(), -1);
  for (Token id = 0; id < tokenizer.vocab_size(); ++id) {
    const std::string_view piece = tokenizer.bytes_of(id);
    if (piece == kThinkCloser) return std::vector(kThinkCloser.size(), id);
    if (piece.empty() || tokenizer.is_special(id)) continue;
    for (std::size_t at = kThinkCloser.find(piece); at != std::string_view::npos;
         at = kThinkCloser.find(piece, at + 1)) {
      if (closing[at] < 0 || piece.size() >= tokenizer.bytes_of(closing[at]).size()) closing[at] = id;
    }
  }
  return closing;
}

ThinkingBudget find_think_tags(const Tokenizer& tokenizer, const std::map<std::string_view, Token>& special) {
  const auto tag = [&](std::string_view text) {
    return ThinkingBudget::Tag{std::string(text),
                               special.contains(text) ? std::optional(special.at(text)) : std::nullopt};
  };
  return {
      .opener = tag(kThinkOpener),
      .closer = tag(kThinkCloser),
      .closing = find_closing_tokens(tokenizer),
      .text_of = [&tokenizer](Token id) { return tokenizer.is_special(id) ? "" : tokenizer.bytes_of(id); }};
}

// A template that takes no probe at all may need variables of its own, and is given its messages as they are.
void ask_about_messages(const ChatTemplate& chat_template, TemplateTraits& traits) {
  const Json question = message("user", "ProbeUser");
  const Json instructed = {message("system", "ProbeSystem"), question};
  for (const NoTools tools : {NoTools::kNone, NoTools::kEmptyList, NoTools::kListedAnyway}) {
    const Probe first(chat_template, instructed, tools);
    if (!first.has("ProbeUser") && !Probe(chat_template, Json::array({question}), tools).has("ProbeUser"))
      continue;
    traits.no_tools = tools;
    traits.system_message = first.has("ProbeSystem");
    traits.system_beside_tools = Probe(chat_template, instructed, kWithTool).has("ProbeSystem");
    const Probe late(
        chat_template,
        {instructed[0], question, message("assistant", "Hello"), message("system", "ProbeLate"), question},
        tools);
    traits.late_system_message = late.has("ProbeSystem") && late.has("ProbeLate");
    return;
  }
}

void ask_about_tools(const ChatTemplate& chat_template, ToolCallFormat format, TemplateTraits& traits) {
  const Probe probe(chat_template, exchange_with_calls(1), kWithTool);
  if (!probe.has("ProbeTool") || !probe.has_call(1)) return;
  const auto* found = std::ranges::find_if(kSyntaxes, [&](const ToolCallSyntax* syntax) {
    return (format == ToolCallFormat::kAuto || format == syntax->format) && probe.follows(*syntax);
  });
  if (found != kSyntaxes.end()) {
    traits.calls = *found;
  } else if (format == ToolCallFormat::kAuto) {
    spdlog::info(
        "Quire does not read this template's format of tool calls, and will ask the model for Hermes's");
    return;
  }
  traits.tools = true;
  traits.calls_without_tools = Probe(chat_template, exchange_with_calls(1), traits.no_tools).has_call(1);
  const Probe parallel(chat_template, exchange_with_calls(2), kWithTool);
  traits.parallel_calls = parallel.has_call(1) && parallel.has_call(2);
}

}  // namespace

TemplateTraits detect_traits(const std::optional<ChatTemplate>& chat_template, const Tokenizer& tokenizer,
                             ToolCallFormat calls, ReasoningFormat reasoning) {
  const bool has_think_tags =
      chat_template && (chat_template->mentions(kThinkOpener) || chat_template->mentions(kThinkCloser));
  TemplateTraits traits{.parses_reasoning = reasoning == ReasoningFormat::kThink ||
                                            (reasoning == ReasoningFormat::kAuto && has_think_tags),
                        .special_markers = find_special_markers(tokenizer)};
  if (calls == ToolCallFormat::kLlama3) traits.calls = &kLlama3Calls;
  if (calls == ToolCallFormat::kMistral) {
    traits.calls =
        traits.special_markers.contains(kMistralArguments) ? &kMistralNamedCalls : &kMistralArrayCalls;
  }
  if (traits.parses_reasoning || has_think_tags)
    traits.think_tags = find_think_tags(tokenizer, traits.special_markers);
  if (chat_template) {
    ask_about_messages(*chat_template, traits);
    ask_about_tools(*chat_template, calls, traits);
  }
  return traits;
}

std::vector<ToolPlace> tool_places(const TemplateTraits& traits) {
  std::vector<ToolPlace> places;
  if (traits.tools) places.push_back(ToolPlace::kTemplate);
  if (traits.system_message) places.push_back(ToolPlace::kSystemMessage);
  places.push_back(ToolPlace::kFirstUserMessage);
  places.push_back(ToolPlace::kLastUserMessage);
  return places;
}

}  // namespace quire::chat
