// What chat completions, responses and Anthropic's messages are all read into. Prompter makes a Job of it.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "api/fields.h"
#include "api/job.h"
#include "text/chat_template.h"

namespace quire::api {

struct Tool {
  std::string name;
  Json function;     // For the template: OpenAI's {"name", "description", "parameters"}.
  Field parameters;  // The schema in the request, which outlives this. May be absent.
};

enum class ToolChoice { kAuto, kNone, kRequired };

struct Conversation {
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

}  // namespace quire::api
