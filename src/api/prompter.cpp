#include "api/prompter.h"

#include <set>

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

std::vector<Token> encode_builtin(const BuiltinChat& format, const Field& field, const Json& messages,
                                  ChatOptions options) {
  std::vector<ChatMessage> plain;
  for (const Json& message : messages) plain.push_back({message["role"], message["content"]});
  try {
    return format(plain, options);
  } catch (const std::runtime_error& error) {
    field.refuse("was refused: {}", error.what());
  }
}

}  // namespace

std::vector<Token> Prompter::encode_text(const Field& text, const Field& body) const {
  return tokenizer->encode(text.as<std::string>(), body["add_special_tokens"].value_or(true));
}

std::vector<Token> Prompter::encode(const Conversation& conversation) const {
  const Json& messages = conversation.messages;
  const Field field(messages, conversation.messages_field);
  if (messages.empty()) field.refuse("must not be empty");
  const ChatOptions options = conversation.options;
  if (builtin_chat) return encode_builtin(builtin_chat, field, messages, options);
  if (!chat_template) {
    field.refuse("needs a chat template, and this model has none: give one with --chat-template");
  }

  std::string text;
  try {
    text = chat_template->render(messages, conversation.variables, options);
  } catch (const std::runtime_error& error) {
    field.refuse("was refused by the chat template: {:.500}", error.what());
  }
  return tokenizer->encode(text, conversation.add_special_tokens);
}

void Prompter::prepare(const Conversation& conversation, Job& job) const {
  check_tools(conversation);
  job.request.prompts = {encode(conversation)};
  job.field_names["prompt"] = conversation.messages_field;
  job.shape = conversation.shape;
  job.syntax = AnswerSyntax();
}

}  // namespace quire::api
