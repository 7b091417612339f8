#include "chat/template_traits.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "chat/template_input.h"

namespace quire::chat {
namespace {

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
      exact_ = chat_template.render(messages, variables, {}).str();
      text_ = without_blanks(exact_);
    } catch (const std::runtime_error& refusal) {
      spdlog::debug("The chat template refuses a probe: {}", refusal.what());
    }
  }

  bool has(const std::string& text) const { return text_.find(without_blanks(text)) != std::string::npos; }

  bool has_call(int index) const {
    return has(fmt::format("ProbeValue{}", index)) && has(fmt::format("ProbeResult{}", index));
  }

  bool shows(const CallFormat& format) const {
    const std::string sign(format.outline().sign);
    return sign.find('\n') == std::string::npos ? has(sign) : exact_.find(sign) != std::string::npos;
  }

 private:
  std::string exact_;
  std::string text_;  // Without blanks.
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

grammar::SpecialTexts find_special_markers(const Tokenizer& tokenizer) {
  std::set<std::string_view> markers;
  for (const ThinkTags* tags : kAllThinkTags) markers.insert({tags->opener, tags->closer});
  for (const CallFormat* format : call_formats()) {
    for (const std::string_view marker : format->markers()) markers.insert(marker);
  }
  grammar::SpecialTexts found;
  for (Token id = 0; id < tokenizer.vocab_size(); ++id) {
    if (!tokenizer.is_special(id)) continue;
    if (const auto marker = markers.find(tokenizer.bytes_of(id)); marker != markers.end())
      found.emplace(*marker, id);
  }
  return found;
}

// A whole token is how the model was trained to close. Without one, the longest piece that goes on from each
// byte.
std::vector<Token> find_closing_tokens(const Tokenizer& tokenizer, std::string_view closer) {
  std::vector<Token> closing(closer.size(), -1);
  for (Token id = 0; id < tokenizer.vocab_size(); ++id) {
    const std::string_view piece = tokenizer.bytes_of(id);
    if (piece == closer) return std::vector(closer.size(), id);
    if (piece.empty() || tokenizer.is_special(id)) continue;
    for (std::size_t at = closer.find(piece); at != std::string_view::npos; at = closer.find(piece, at + 1)) {
      if (closing[at] < 0 || piece.size() >= tokenizer.bytes_of(closing[at]).size()) closing[at] = id;
    }
  }
  return closing;
}

ThinkingBudget budget_for(const TemplateTraits& traits, const Tokenizer& tokenizer) {
  const grammar::SpecialTexts& special = traits.special_markers;
  const auto tag = [&](std::string_view text) {
    return ThinkingBudget::Tag{std::string(text),
                               special.contains(text) ? std::optional(special.at(text)) : std::nullopt};
  };
  const ThinkTags& tags = *traits.tags;
  ThinkingBudget budget{.opener = tag(fmt::format("{}{}", tags.opener, tags.label_word())),
                        .closer = tag(tags.closer),
                        .closing = find_closing_tokens(tokenizer, tags.closer),
                        .text_of = [&tokenizer, special](Token id) {
                          const std::string_view text = tokenizer.bytes_of(id);
                          return tokenizer.is_special(id) && !special.contains(text) ? "" : text;
                        }};
  if (traits.calls->may_start_in_reasoning())
    budget.call_opener = tag(traits.calls->outline().openers.front());
  return budget;
}

// Null if there is no sign that the model reasons.
const ThinkTags* find_tags(const std::optional<ChatTemplate>& chat_template, const CallFormat& calls,
                           ReasoningFormat format) {
  if (calls.has_channels()) return &kHarmonyTags;
  const bool is_named = format != ReasoningFormat::kAuto && format != ReasoningFormat::kNone;
  for (const ThinkTags* tags : kAllThinkTags) {
    const bool is_mentioned =
        tags != &kHarmonyTags && chat_template &&
        (chat_template->mentions(tags->opener) || chat_template->mentions(tags->closer));
    if (is_named ? tags->format == format : is_mentioned) return tags;
  }
  return nullptr;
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
    const Json answer = message("assistant", "ProbeAnswer");
    const Probe repeated(chat_template,
                         {question, message("user", "ProbeMore"), answer, message("assistant", "ProbeAgain"),
                          message("user", "Go on")},
                         tools);
    traits.repeated_roles = repeated.has("ProbeUser") && repeated.has("ProbeMore") &&
                            repeated.has("ProbeAnswer") && repeated.has("ProbeAgain");
    return;
  }
}

void ask_about_tools(const ChatTemplate& chat_template, ToolCallFormat name, TemplateTraits& traits) {
  Probe probe(chat_template, exchange_with_calls(1), kWithTool);
  const bool writes_calls = probe.has_call(1);
  const bool takes_variable = probe.has("ProbeTool");
  if (!takes_variable) {
    Json system = message("system", "Hello");
    system["tools"] = "ProbeTool";
    probe = Probe(chat_template, {system, message("user", "Hello")}, traits.no_tools);
    if (!probe.has("ProbeTool")) return;
  }
  const auto found = std::ranges::find_if(call_formats(), [&](const CallFormat* format) {
    return (name == ToolCallFormat::kAuto || name == format->outline().name) && probe.shows(*format);
  });
  if (found != call_formats().end()) {
    traits.calls = *found;
  } else if (!writes_calls) {
    return;
  } else if (name == ToolCallFormat::kAuto) {
    spdlog::info(
        "Quire does not read this template's format of tool calls, and will ask the model for Hermes's");
    return;
  }
  traits.tools = true;
  traits.tools_in_message = !takes_variable;
  traits.calls_beside_tools = writes_calls;
  traits.calls_without_tools = Probe(chat_template, exchange_with_calls(1), traits.no_tools).has_call(1);
  const Probe parallel(chat_template, exchange_with_calls(2), kWithTool);
  traits.parallel_calls = parallel.has_call(1) && parallel.has_call(2);
  Json interrupted = exchange_with_calls(1);
  interrupted.push_back(message("user", "ProbeUser"));
  traits.user_after_result = Probe(chat_template, interrupted, kWithTool).has("ProbeUser");
}

}  // namespace

TemplateTraits detect_traits(const std::optional<ChatTemplate>& chat_template, const Tokenizer& tokenizer,
                             ToolCallFormat calls, ReasoningFormat reasoning) {
  const bool has_channels =
      chat_template && chat_template->mentions(kHarmonyTags.opener) && chat_template->mentions("<|message|>");
  if (reasoning == ReasoningFormat::kHarmony || (calls == ToolCallFormat::kAuto && has_channels))
    calls = ToolCallFormat::kHarmony;
  TemplateTraits traits{.special_markers = find_special_markers(tokenizer)};
  traits.calls = &usual_format(calls, traits.special_markers);
  if (chat_template) {
    ask_about_messages(*chat_template, traits);
    ask_about_tools(*chat_template, calls, traits);
  } else {  // The built-in formats have one system message, and then turns.
    traits.late_system_message = traits.repeated_roles = false;
  }
  if (const ThinkTags* tags = find_tags(chat_template, *traits.calls, reasoning)) {
    traits.tags = tags;
    traits.parses_reasoning = reasoning != ReasoningFormat::kNone;
    traits.thinking_budget = budget_for(traits, tokenizer);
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
