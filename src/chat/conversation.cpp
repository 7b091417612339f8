#include "chat/conversation.h"

namespace quire::chat {

Message& Conversation::turn_of(Role role) {
  if (messages.empty() || messages.back().role != role) messages.push_back({.role = role});
  return messages.back();
}

void Conversation::add_text(Role role, std::string_view text) { append_line(turn_of(role).content, text); }

void Conversation::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  std::optional<std::string>& reasoning = turn_of(Role::kAssistant).reasoning;
  append_line(reasoning ? *reasoning : reasoning.emplace(), text);
}

void append_line(std::string& text, std::string_view piece) {
  if (!text.empty() && !piece.empty()) text += '\n';
  text += piece;
}

Json parse_arguments(const std::string& text) {
  if (text.empty()) return Json::object();
  try {
    return parse_json_object<Json>(text);
  } catch (const std::runtime_error&) {
    return {{"INVALID_JSON", text}};
  }
}

Json read_template_variables(const Field& variables) {
  for (const char* key : {"messages", "add_generation_prompt", "continue_final_message", "chat_template",
                          "tools", "documents"}) {
    if (variables[key]) variables[key].refuse("is reserved, and cannot be set here");
  }
  return variables ? variables.json() : Json::object();
}

}  // namespace quire::chat
