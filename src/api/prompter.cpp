#include "api/prompter.h"

#include <nlohmann/json.hpp>

#include "api/limits.h"

namespace quire::api {
namespace {

std::string read_role(const Field& field) {
  const auto role = field.as<std::string>();
  if (role == "tool" || role == "function") field.refuse("is \"{}\", but tool calls are not supported", role);
  field.expect(role == "system" || role == "developer" || role == "user" || role == "assistant",
               "system, developer, user or assistant");
  return role == "developer" ? "system" : role;
}

std::string read_content(const Field& content) {
  if (content.json().is_string()) return content.as<std::string>();
  content.expect(content.json().is_array(), "a string or an array of text parts");
  std::string text;
  std::string_view separator;
  for (const Field& part : content.items(kMaxMessages)) {
    const auto type = part["type"].as<std::string>();
    part["type"].expect(type == "text" || type == "refusal", "\"text\", as the model reads nothing else");
    text.append(separator).append(part[type].as<std::string>());
    separator = "\n";
  }
  return text;
}

Json read_message(const Field& message) {
  const std::string role = read_role(message["role"]);
  for (const char* key : {"tool_calls", "function_call", "audio"}) {
    if (!message[key].json().empty()) message[key].refuse("is not supported");
  }
  const Field content = message["content"];
  Json read = {{"role", role}, {"content", role == "assistant" && !content ? "" : read_content(content)}};
  for (const char* key : {"name", "reasoning", "reasoning_content"}) {
    if (message[key]) read[key] = message[key].as<std::string>();
  }
  return read;
}

ChatOptions read_chat_options(const Field& body) {
  const bool continues = body["continue_final_message"].value_or(false);
  const bool opens_a_turn = body["add_generation_prompt"].value_or(!continues);
  if (continues && opens_a_turn) {
    body["continue_final_message"].refuse("cannot be combined with 'add_generation_prompt'");
  }
  return {.add_generation_prompt = opens_a_turn, .continue_final_message = continues};
}

Json read_template_variables(const Field& variables) {
  for (const char* key : {"messages", "add_generation_prompt", "continue_final_message", "chat_template",
                          "tools", "documents"}) {
    if (variables[key]) variables[key].refuse("is reserved, and cannot be set here");
  }
  return variables ? variables.json() : Json::object();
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

std::vector<Token> Prompter::encode_chat(const Field& body) const {
  const Field field = body["messages"];
  Json messages = Json::array();
  for (const Field& message : field.items(kMaxMessages)) messages.push_back(read_message(message));
  if (messages.empty()) field.refuse("must not be empty");
  const ChatOptions options = read_chat_options(body);
  const Json variables = read_template_variables(body["chat_template_kwargs"]);
  const bool add_special_tokens = body["add_special_tokens"].value_or(false);
  if (builtin_chat) return encode_builtin(builtin_chat, field, messages, options);
  if (!chat_template) {
    field.refuse("needs a chat template, and this model has none: give one with --chat-template");
  }

  std::string text;
  try {
    text = chat_template->render(messages, variables, options);
  } catch (const std::runtime_error& error) {
    field.refuse("was refused by the chat template: {:.500}", error.what());
  }
  return tokenizer->encode(text, add_special_tokens);
}

}  // namespace quire::api
