#include "chat/prompter.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "chat/output_grammar.h"
#include "chat/parsers/output_parser.h"
#include "chat/template_input.h"

namespace quire::chat {
namespace {

void check_tools(const Conversation& conversation, const Field& request) {
  if (conversation.tool_choice == ToolChoice::kRequired && conversation.tools.empty()) {
    request["tool_choice"].refuse("asks for a call, but there are no 'tools'");
  }
  std::set<std::string_view> names;
  for (const Tool& tool : conversation.tools) {
    if (!names.insert(tool.name).second)
      request["tools"].refuse("has more than one tool named \"{}\"", tool.name);
  }
}

// Only the output's own start counts: a tag further up may be a user's.
Reasoning reasoning_after(const MarkedText& text, bool quotes_messages, const Conversation& conversation,
                          const TemplateTraits& traits) {
  const ThinkTags& tags = *traits.tags;
  const bool continues = conversation.options.continue_final_message;
  if (traits.calls->has_channels()) return continues ? Reasoning::kNone : Reasoning::kPossible;
  if (continues) {
    const std::string_view begun = conversation.messages.back().content;
    if (begun.find(tags.closer) != std::string_view::npos) return Reasoning::kNone;
    if (begun.find(tags.opener) != std::string_view::npos) return Reasoning::kOpened;
    if (!begun.empty()) return Reasoning::kNone;
  }
  const std::string_view prompt =
      std::string_view(text.str()).substr(0, text.str().find_last_not_of(" \n") + 1);
  const auto ends_with = [&](std::string_view marker) {
    return prompt.ends_with(marker) &&
           !(quotes_messages && text.quotes(prompt.substr(prompt.size() - marker.size())));
  };
  if (ends_with(fmt::format("{}{}", tags.opener, tags.label_word()))) return Reasoning::kOpened;
  return ends_with(tags.closer) ? Reasoning::kNone : Reasoning::kPossible;
}

OutputSyntax output_syntax(const Conversation& conversation, const TemplateTraits& traits,
                           Reasoning reasoning) {
  const bool may_call = conversation.may_call();
  OutputSyntax syntax{.reasoning = reasoning,
                      .tags = traits.tags,
                      .calls = may_call || traits.calls->has_channels() ? traits.calls : nullptr,
                      .single_call = conversation.single_call(),
                      .forced_call = conversation.tool_choice == ToolChoice::kRequired,
                      .continues = conversation.options.continue_final_message};
  for (const Tool& tool : may_call ? conversation.tools : std::span<const Tool>()) {
    syntax.tools.insert(tool.name);
    if (tool.strict) syntax.strict_tools.insert(tool.name);
    if (has_bare_values(traits.calls->outline().arguments))
      syntax.argument_kinds[tool.name] = grammar::member_kinds(tool.parameters.json());
  }
  for (const std::string_view marker : markers_of(syntax)) {
    if (traits.special_markers.contains(marker)) syntax.special.insert(*traits.special_markers.find(marker));
  }
  return syntax;
}

}  // namespace

Prompter::Prompter(PromptEncoder encoder, PrompterOptions options, Refuse refuse)
    : encoder_(std::move(encoder)),
      traits_(
          detect_traits(encoder_.chat_template(), tokenizer(), options.tool_call_format, options.reasoning)),
      default_variables_(std::move(options.default_variables)),
      refuse_(std::move(refuse)) {}

ChatPrompt Prompter::prepare(const Conversation& conversation, const TokenLimit& limit) const {
  check_tools(conversation, request());
  auto [tokens, text] = write_prompt(conversation, limit);
  const Reasoning written = traits_.thinking_budget ? reasoning_after(text, encoder_.source().quotes_messages,
                                                                      conversation, traits_)
                                                    : Reasoning::kNone;
  const Reasoning parsed = traits_.parses_reasoning ? written : Reasoning::kNone;
  ChatPrompt prompt{.tokens = std::move(tokens), .syntax = output_syntax(conversation, traits_, parsed)};
  prompt.constraint = output_grammar(conversation, traits_, parsed);
  // A grammar has room for reasoning only if that is parsed.
  prompt.thinking_budget = thinking_budget(conversation, prompt.constraint ? parsed : written);
  return prompt;
}

std::vector<Token> Prompter::encode(const Conversation& conversation, const TokenLimit& limit) const {
  return write_prompt(conversation, limit).tokens;
}

PromptEncoder::Chat Prompter::write_prompt(const Conversation& conversation, const TokenLimit& limit) const {
  const Field field = request()[conversation.messages_field];
  if (conversation.messages.empty()) field.refuse("must not be empty");
  try {
    const Json tools = template_tools(conversation.tools);
    const Json variables = variables_of(conversation);
    const TemplateInput input = template_input(conversation, tools, variables, traits_,
                                               find_tool_place(conversation, tools, variables));
    return encoder_.encode_chat(input.messages, input.variables, conversation.options,
                                conversation.add_special_tokens, limit);
  } catch (const ChatRefusal& refusal) {
    field.refuse("{}", refusal.what());
  }
}

// A template may drop tools in one conversation and list them in the next, or list only a part of each. So
// each name and description gets a number after it, which no escape or change of case alters, and each list
// of parameters gets one more. A rendering shows which of those come through.
ToolPlace Prompter::find_tool_place(const Conversation& conversation, Json tools,
                                    const Json& variables) const {
  constexpr std::string_view kStamp = "8302759146";
  if (tools.empty() || encoder_.builtin_chat()) return ToolPlace::kSystemMessage;
  std::size_t stamps = 0;
  const auto next_stamp = [&] { return fmt::format("{}{}x", kStamp, stamps++); };
  for (Json& tool : tools) {
    Json& function = tool["function"];
    for (const char* key : {"name", "description"}) function[key].get_ref<std::string&>() += next_stamp();
    Json& schema = function["parameters"];
    const auto properties = schema.find("properties");
    if (properties == schema.end() || !properties->is_object() || properties->empty()) continue;
    (*properties)[next_stamp()] = {{"type", "string"}, {"description", "A text"}};
  }
  for (const ToolPlace place : tool_places(traits_)) {
    const TemplateInput input = template_input(conversation, tools, variables, traits_, place);
    const MarkedText rendered = encoder_.render(input.messages, input.variables, conversation.options);
    const std::string& text = rendered.str();
    std::vector<bool> listed(stamps);
    for (std::size_t at = text.find(kStamp); at != std::string::npos; at = text.find(kStamp, at + 1)) {
      std::size_t index = listed.size();
      std::from_chars(text.data() + at + kStamp.size(), text.data() + text.size(), index);
      if (index < listed.size()) listed[index] = true;
    }
    if (std::count(listed.begin(), listed.end(), false) == 0) return place;
  }
  request()["tools"].refuse(
      "cannot be shown to the model: its chat template drops them wherever they are put");
}

// What a conversation sets wins over the server's defaults.
Json Prompter::variables_of(const Conversation& conversation) const {
  Json variables = conversation.variables;
  for (const auto& [name, value] : default_variables_.items()) {
    if (variables[name].is_null()) variables[name] = value;
  }
  return variables;
}

std::shared_ptr<const ThinkingBudget> Prompter::thinking_budget(const Conversation& conversation,
                                                                Reasoning reasoning) const {
  const Json tokens = variables_of(conversation)[kBudgetVariable];
  if (reasoning == Reasoning::kNone || !tokens.is_number() || tokens < 0) return nullptr;
  ThinkingBudget budget = traits_.thinking_budget.value();
  if (!conversation.may_call()) budget.call_opener.reset();
  budget.tokens = request().member(kBudgetVariable, tokens).as<int>();
  budget.opened = reasoning == Reasoning::kOpened;
  return std::make_shared<const ThinkingBudget>(std::move(budget));
}

}  // namespace quire::chat
