#include "api/transcript.h"

#include "api/conversation.h"

namespace quire::api {

void append_line(std::string& text, std::string_view piece) {
  if (!text.empty() && !piece.empty()) text += '\n';
  text += piece;
}

Json& Transcript::turn_of(std::string_view role) {
  if (messages_.empty() || messages_.back()["role"].get_ref<std::string&>() != role) {
    messages_.push_back({{"role", role}, {"content", ""}});
  }
  return messages_.back();
}

void Transcript::add_message(std::string_view role, const std::string& text) {
  if (role == "user") messages_.push_back({{"role", role}, {"content", ""}});
  add_text(role, text);
}

void Transcript::add_text(std::string_view role, const std::string& text) {
  append_line(turn_of(role)["content"].get_ref<std::string&>(), text);
}

void Transcript::add_reasoning(const std::string& text) {
  if (text.empty()) return;
  Json& reasoning = turn_of("assistant").emplace("reasoning_content", "").first.value();
  append_line(reasoning.get_ref<std::string&>(), text);
}

void Transcript::add_call(const std::string& id, const std::string& name, Json arguments) {
  turn_of("assistant")["tool_calls"].push_back(tool_call(id, name, std::move(arguments)));
}

void Transcript::add_result(const std::string& call_id, const std::string& text) {
  messages_.push_back({{"role", "tool"}, {"content", text}, {"tool_call_id", call_id}});
}

}  // namespace quire::api
