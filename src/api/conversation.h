// What chat completions, responses and Anthropic's messages are all read into. Prompter makes a Job of it.
#pragma once

#include <cctype>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "api/job.h"
#include "api/request_body.h"
#include "text/chat_template.h"

namespace quire::api {

struct Tool {
  std::string name;
  Json function;        // For the template: OpenAI's {"name", "description", "parameters"}.
  Field parameters;     // The schema in the request, which outlives this. May be absent.
  bool strict = false;  // Its calls obey the schema even if they are not forced.
};

// The template variable that also limits the reasoning, unless it is negative.
inline constexpr const char* kBudgetVariable = "thinking_budget";

enum class ToolChoice { kAuto, kNone, kRequired };

struct Conversation {
  bool may_call() const { return !tools.empty() && tool_choice != ToolChoice::kNone; }
  bool single_call() const { return required_tool || !parallel_calls; }

  // As templates read them. Each has a "role" (system, user, assistant or tool) and a "content" string.
  //   assistant  may have "reasoning_content", and "tool_calls": [{"id", "type": "function", "function":
  //              {"name", "arguments": an object}}]
  //   tool       has "tool_call_id"
  Json messages = Json::array();
  std::string messages_field = "messages";  // The caller's name for them.

  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::optional<std::string> required_tool;  // With kRequired: this one, once.
  bool parallel_calls = true;

  std::optional<Shape> shape;  // Of the answer's text.

  ChatOptions options;
  Json variables = Json::object();  // Further names for the template, such as enable_thinking.
  bool add_special_tokens = false;
};

// Such a name needs no escapes in JSON, and has no end in any format of calls.
inline bool may_be_in_tool_name(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return code >= 0x80 || std::isalnum(code) != 0 ||
         std::string_view("_-.:/").find(byte) != std::string_view::npos;
}

// Reads name, description, strict, and the schema under `schema_key`. A request may have kMaxTools.
Tool read_tool(const Field& function, std::string_view schema_key);

// The object that a call's text stands for. A text that was cut off, or is no JSON object, is kept inside
// one: clients send each call back, so a refusal would end the conversation for good.
Json arguments_of(const std::string& text);

// The same of a request's field. The body's limits have not seen the JSON inside its strings.
Json read_arguments(const Field& text, ValueBudget& budget);

// An entry of a message's "tool_calls".
Json tool_call(const std::string& id, const std::string& name, Json arguments);

// OpenAI's "none", "auto" or "required", or absent. A refusal says that it must be `kind`.
ToolChoice read_tool_mode(const Field& mode, std::string_view kind);

// Forces one call of the tool with this name, which must be among the conversation's.
void require_tool(Conversation& conversation, const Field& name);

// Hands `effort`, if present, to the template. "none" turns thinking off, unless the variables say otherwise.
void set_reasoning_effort(Conversation& conversation, const Field& effort);

}  // namespace quire::api
