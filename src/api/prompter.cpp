#include "api/prompter.h"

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

std::vector<Token> encode_within(const Tokenizer& tokenizer, std::string_view text, bool add_special_tokens,
                                 TokenLimit limit, const std::string& field) {
  limit.check_text(tokenizer, text, field);
  std::vector<Token> tokens = tokenizer.encode(text, add_special_tokens);
  limit.check_count(tokens.size(), field);
  return tokens;
}

std::vector<Token> encode_builtin(const Prompter& prompter, const Field& field, const Json& messages,
                                  ChatOptions options, TokenLimit limit) {
  std::vector<ChatMessage> plain;
  std::string contents;
  for (const Json& message : messages) {
    plain.push_back({message["role"], message["content"]});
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

struct Prompt {
  std::vector<Token> tokens;
  std::string text;  // Empty in a built-in format.
};

Prompt write_prompt(const Prompter& prompter, const Conversation& conversation, TokenLimit limit) {
  const Field field(conversation.messages, conversation.messages_field);
  if (conversation.messages.empty()) field.refuse("must not be empty");
  auto [messages, variables] = template_input(conversation, prompter.dialect);
  for (const auto& [name, value] : prompter.default_variables.items()) {
    if (variables[name].is_null()) variables[name] = value;
  }
  if (prompter.builtin_chat) return {encode_builtin(prompter, field, messages, conversation.options, limit)};
  if (!prompter.chat_template) {
    field.refuse("needs a chat template, and this model has none: give one with --chat-template");
  }

  std::string text;
  try {
    text = prompter.chat_template->render(messages, variables, conversation.options);
  } catch (const std::runtime_error& error) {
    field.refuse("was refused by the chat template: {:.500}", error.what());
  }
  return {encode_within(*prompter.tokenizer, text, conversation.add_special_tokens, limit, field.path()),
          std::move(text)};
}

// Only the answer's own start counts: a tag further up may be a user's.
Thinking thinking_after(std::string_view prompt, const Conversation& conversation) {
  if (conversation.options.continue_final_message) {
    const std::string_view begun = conversation.messages.back()["content"].get_ref<const std::string&>();
    if (begun.find(kThinkCloser) != std::string_view::npos) return Thinking::kNone;
    if (begun.find(kThinkOpener) != std::string_view::npos) return Thinking::kOpened;
    if (!begun.empty()) return Thinking::kNone;
  }
  prompt = prompt.substr(0, prompt.find_last_not_of(" \n") + 1);
  if (prompt.ends_with(kThinkOpener)) return Thinking::kOpened;
  return prompt.ends_with(kThinkCloser) ? Thinking::kNone : Thinking::kPossible;
}

AnswerSyntax answer_syntax(const Conversation& conversation, const Dialect& dialect, Thinking thinking) {
  AnswerSyntax syntax{.thinking = thinking,
                      .calls = conversation.may_call() ? dialect.calls : nullptr,
                      .single_call = conversation.single_call(),
                      .forced_call = conversation.tool_choice == ToolChoice::kRequired};
  for (const Tool& tool : conversation.tools) syntax.tools.insert(tool.name);
  for (const std::string_view marker : markers_of(syntax)) {
    if (dialect.special_markers.contains(marker))
      syntax.special_markers.push_back(dialect.special_markers.at(marker));
  }
  return syntax;
}

}  // namespace

std::vector<Token> Prompter::encode_text(const Field& text, const Field& body, TokenLimit limit) const {
  return encode_within(*tokenizer, text.as<std::string>(), body["add_special_tokens"].value_or(true), limit,
                       "prompt");
}

std::vector<Token> Prompter::encode(const Conversation& conversation, TokenLimit limit) const {
  return write_prompt(*this, conversation, limit).tokens;
}

void Prompter::prepare(const Conversation& conversation, Job& job) const {
  check_tools(conversation);
  Prompt prompt = write_prompt(*this, conversation, context);
  const Thinking thinking = dialect.thinks ? thinking_after(prompt.text, conversation) : Thinking::kNone;
  job.request.prompts = {std::move(prompt.tokens)};
  job.field_names["prompt"] = conversation.messages_field;
  job.shape = answer_shape(conversation, dialect, thinking);
  job.syntax = answer_syntax(conversation, dialect, thinking);
}

}  // namespace quire::api
