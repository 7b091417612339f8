#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "api/service.h"

namespace quire::api {

// Makes Conversation::messages of a flat run of items or blocks. Templates want all of an assistant's turn in
// one message, and many take only one system message, so neighbours of those roles are joined.
class Transcript {
 public:
  void add_message(std::string_view role, const std::string& text);

  // Unlike add_message, this goes on with a user's message too.
  void add_text(std::string_view role, const std::string& text);

  void add_reasoning(const std::string& text);
  void add_call(const std::string& id, const std::string& name, Json arguments);
  void add_result(const std::string& call_id, const std::string& text);

  Json take() && { return std::move(messages_); }

 private:
  Json& turn_of(std::string_view role);

  Json messages_ = Json::array();
};

// Adds `piece` on a line of its own, as chat completions join the parts of a message.
void append_line(std::string& text, std::string_view piece);

}  // namespace quire::api
