// What every wire format and the terminal chat are read into. Prompter makes a prompt of it.
#pragma once

#include <cctype>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/field.h"
#include "grammar/constraint.h"
#include "text/chat_template.h"

namespace quire::chat {

enum class Role { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string id;
  std::string name;
  Json arguments;  // An object.
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::vector<ToolCall> tool_calls;  // Only an assistant's.
  std::string tool_call_id;          // Only a tool's: the call that this is the result of.
};

// Such a name needs no escapes in JSON, and has no end in any tool-call format.
inline bool may_be_in_tool_name(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return code >= 0x80 || std::isalnum(code) != 0 ||
         std::string_view("_-.:/").find(byte) != std::string_view::npos;
}

struct Tool {
  std::string name;
  std::string description;
  Field parameters;     // A JSON schema, or absent. Its rules are read only if they are to be enforced.
  bool strict = false;  // Its calls obey the schema even if they are not forced.
};

enum class ToolChoice { kAuto, kNone, kRequired };

// The template variable that also limits the reasoning, unless it is negative.
inline constexpr const char* kBudgetVariable = "thinking_budget";

struct Conversation {
  bool may_call() const { return !tools.empty() && tool_choice != ToolChoice::kNone; }
  bool single_call() const { return required_tool || !parallel_calls; }

  // For a format that lists a turn in pieces: the last message if it has this role, or else a new one.
  // Templates want all of an assistant's turn in one message, and many take only one system message.
  Message& turn_of(Role role);
  void add_text(Role role, std::string_view text);
  void add_reasoning(std::string_view text);

  std::vector<Message> messages;
  std::string messages_field = "messages";  // The caller's name for them.

  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::optional<std::string> required_tool;  // With kRequired: this one, once.
  bool parallel_calls = true;

  std::optional<grammar::Constraint> constraint;  // On the output's text.

  ChatOptions options;
  Json variables = Json::object();  // Further names for the template, such as enable_thinking.
  bool add_special_tokens = false;
};

// Adds `piece` on a line of its own, as the parts of a message are joined.
void append_line(std::string& text, std::string_view piece);

// The object that a tool call's text stands for. A text that was cut off, or is no JSON object, is kept
// inside one: clients send each call back, so a refusal would end the conversation for good.
Json parse_arguments(const std::string& text);

// An object, which may be absent. Refuses the names that Quire itself gives to a template.
Json read_template_variables(const Field& variables);

}  // namespace quire::chat
