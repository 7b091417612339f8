#include "api/prompter.h"

#include <charconv>
#include <set>

#include "api/answer_parser.h"
#include "api/answer_shape.h"
#include "api/template_input.h"

namespace quire::api {
namespace {

void check_tools(const Conversation& conversation) {
  if (conversation.tool_choice == ToolChoice::kRequired && conversation.tools.empty()) {
    throw InvalidRequest("tool_choice", "'tool_choice' asks for a call, but there are no 'tools'.");
  }
  std::set<std::string_view> names;
  for (const Tool& tool : conversation.tools) {
    if (names.insert(tool.name).second) continue;
    throw InvalidRequest("tools", fmt::format("'tools' has more than one tool named \"{}\".", tool.name));
  }
}

std::vector<Token> encode_builtin(const Prompter& prompter, const Field& field, const Json& messages,
                                  ChatOptions options, TokenLimit limit) {
  std::vector<ChatMessage> plain;
  std::string contents;
  for (const Json& message : messages) {
    plain.push_back({message["role"], read_marks(message["content"].get_ref<const std::string&>()).str()});
    contents += plain.back().content;
  }
  limit.check_text(*prompter.tokenizer, contents, field.path());
  try {
    std::vector<Token> tokens = prompter.builtin_chat(plain, options);
    limit.check_count(tokens.size(), field.path());
    return tokens;
  } catch (const std::runtime_error& error) {
    field.refuse("was refused: {}", error.what());
  }
}

// What a conversation sets wins over the server's defaults.
Json with_defaults(Json variables, const Prompter& prompter) {
  for (const auto& [name, value] : prompter.default_variables.items()) {
    if (variables[name].is_null()) variables[name] = value;
  }
  return variables;
}

MarkedText render_at(const Prompter& prompter, const Conversation& conversation, ToolPlace place) {
  auto [messages, variables] = template_input(conversation, prompter.dialect, place);
  try {
    return prompter.chat_template->render(messages, with_defaults(std::move(variables), prompter),
                                          conversation.options);
  } catch (const std::runtime_error& error) {
    refuse_request({conversation.messages_field,
                    fmt::format("was refused by the chat template: {:.500}", error.what())});
  }
}

// A template may drop tools in one conversation and list them in the next, or list only a part of each. So
// each name and description gets a number after it, which no escape or change of case alters, and each list
// of parameters gets one more. A rendering shows which of those come through.
ToolPlace find_tool_place(const Prompter& prompter, const Conversation& conversation) {
  constexpr std::string_view kStamp = "8302759146";
  if (conversation.tools.empty()) return ToolPlace::kTemplate;
  Conversation stamped = conversation;
  std::size_t stamps = 0;
  const auto next_stamp = [&] { return fmt::format("{}{}x", kStamp, stamps++); };
  for (Tool& tool : stamped.tools) {
    for (const char* key : {"name", "description"})
      tool.function[key].get_ref<std::string&>() += next_stamp();
    Json& schema = tool.function["parameters"];
    const auto properties = schema.find("properties");
    if (properties == schema.end() || !properties->is_object() || properties->empty()) continue;
    (*properties)[next_stamp()] = {{"type", "string"}, {"description", "A text"}};
  }
  for (const ToolPlace place : tool_places(prompter.dialect)) {
    const MarkedText rendered = render_at(prompter, stamped, place);
    const std::string& text = rendered.str();
    std::vector<bool> listed(stamps);
    for (std::size_t at = text.find(kStamp); at != std::string::npos; at = text.find(kStamp, at + 1)) {
      std::size_t index = listed.size();
      std::from_chars(text.data() + at + kStamp.size(), text.data() + text.size(), index);
      if (index < listed.size()) listed[index] = true;
    }
    if (std::count(listed.begin(), listed.end(), false) == 0) return place;
  }
  throw InvalidRequest(
      "tools", "'tools' cannot be shown to the model: its chat template drops them wherever they are put.");
}

struct Prompt {
  std::vector<Token> tokens;
  MarkedText text;  // Empty in a built-in format.
};

Prompt write_prompt(const Prompter& prompter, const Conversation& conversation, TokenLimit limit) {
  const Field field = Field(Json(), refuse_request)[conversation.messages_field];
  if (conversation.messages.empty()) field.refuse("must not be empty");
  if (prompter.builtin_chat) {
    const Json messages = template_input(conversation, prompter.dialect, ToolPlace::kSystemMessage).messages;
    return {encode_builtin(prompter, field, messages, conversation.options, limit)};
  }
  if (!prompter.chat_template) {
    field.refuse("needs a chat template, and this model has none: give one with --chat-template");
  }
  MarkedText text = render_at(prompter, conversation, find_tool_place(prompter, conversation));
  limit.check_text(*prompter.tokenizer, text.str(), field.path());
  std::vector<Token> tokens =
      prompter.tokenizer->encode_chat(text, prompter.control_tokens, conversation.add_special_tokens);
  limit.check_count(tokens.size(), field.path());
  return {std::move(tokens), std::move(text)};
}

// Only the answer's own start counts: a tag further up may be a user's.
Thinking thinking_after(const MarkedText& text, bool quotes_messages, const Conversation& conversation) {
  if (conversation.options.continue_final_message) {
    const std::string_view begun = conversation.messages.back()["content"].get_ref<const std::string&>();
    if (begun.find(kThinkCloser) != std::string_view::npos) return Thinking::kNone;
    if (begun.find(kThinkOpener) != std::string_view::npos) return Thinking::kOpened;
    if (!begun.empty()) return Thinking::kNone;
  }
  const std::string_view prompt =
      std::string_view(text.str()).substr(0, text.str().find_last_not_of(" \n") + 1);
  const auto ends_with = [&](std::string_view tag) {
    return prompt.ends_with(tag) &&
           !(quotes_messages && text.quotes(prompt.substr(prompt.size() - tag.size())));
  };
  if (ends_with(kThinkOpener)) return Thinking::kOpened;
  return ends_with(kThinkCloser) ? Thinking::kNone : Thinking::kPossible;
}

// Null if there is no limit, or no reasoning to limit.
std::shared_ptr<const ThinkingBudget> thinking_budget(const Prompter& prompter,
                                                      const Conversation& conversation, Thinking thinking) {
  const Json tokens = with_defaults(conversation.variables, prompter)[kBudgetVariable];
  if (thinking == Thinking::kNone || !tokens.is_number() || tokens < 0) return nullptr;
  ThinkingBudget budget = prompter.dialect.think_tags.value();
  budget.tokens = Field(Json(), refuse_request).member(kBudgetVariable, tokens).as<int>();
  budget.opened = thinking == Thinking::kOpened;
  return std::make_shared<const ThinkingBudget>(std::move(budget));
}

AnswerSyntax answer_syntax(const Conversation& conversation, const Dialect& dialect, Thinking thinking) {
  AnswerSyntax syntax{.thinking = thinking,
                      .calls = conversation.may_call() ? dialect.calls : nullptr,
                      .single_call = conversation.single_call(),
                      .forced_call = conversation.tool_choice == ToolChoice::kRequired};
  for (const Tool& tool : conversation.tools) {
    syntax.tools.insert(tool.name);
    if (tool.strict) syntax.strict_tools.insert(tool.name);
  }
  for (const std::string_view marker : markers_of(syntax)) {
    if (dialect.special_markers.contains(marker))
      syntax.special_markers.push_back(dialect.special_markers.at(marker));
  }
  return syntax;
}

}  // namespace

std::vector<Token> Prompter::encode_text(const Field& text, const Field& body, TokenLimit limit) const {
  const auto raw = text.as<std::string>();
  limit.check_text(*tokenizer, raw, "prompt");
  std::vector<Token> tokens = tokenizer->encode(raw, body["add_special_tokens"].value_or(true));
  limit.check_count(tokens.size(), "prompt");
  return tokens;
}

std::vector<Token> Prompter::encode(const Conversation& conversation, TokenLimit limit) const {
  return write_prompt(*this, conversation, limit).tokens;
}

void Prompter::prepare(const Conversation& conversation, Job& job) const {
  check_tools(conversation);
  Prompt prompt = write_prompt(*this, conversation, context);
  const Thinking written =
      dialect.think_tags ? thinking_after(prompt.text, quotes_messages, conversation) : Thinking::kNone;
  const Thinking thinking = dialect.thinks ? written : Thinking::kNone;
  job.request.prompts = {std::move(prompt.tokens)};
  job.field_names["prompt"] = conversation.messages_field;
  job.shape = answer_shape(conversation, dialect, thinking);
  // A grammar has room for reasoning only if the reply does.
  job.constraints.thinking_budget = thinking_budget(*this, conversation, job.shape ? thinking : written);
  job.syntax = answer_syntax(conversation, dialect, thinking);
}

}  // namespace quire::api
