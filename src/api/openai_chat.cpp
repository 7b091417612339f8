#include "api/openai_chat.h"

#include "api/limits.h"
#include "api/shape.h"

namespace quire::api {
namespace {

std::string read_role(const Field& field) {
  const auto role = field.as<std::string>();
  field.expect(
      role == "system" || role == "developer" || role == "user" || role == "assistant" || role == "tool",
      "system, developer, user, assistant or tool");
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

// The function of a tool, a call or a tool choice.
Field function_of(const Field& field) {
  field["type"].expect(!field["type"] || field["type"].json() == "function", "\"function\"");
  return field["function"];
}

Json read_call(const Field& call, ValueBudget& budget) {
  const Field function = function_of(call);
  const auto id = call["id"].as<std::string>();
  const auto name = function["name"].as<std::string>();
  return tool_call(id, name, read_arguments(function["arguments"], budget));
}

Json read_message(const Field& message, ValueBudget& budget) {
  const std::string role = read_role(message["role"]);
  const Field content = message[role == "assistant" && !message["content"] ? "refusal" : "content"];
  Json read = {{"role", role}, {"content", role == "assistant" && !content ? "" : read_content(content)}};
  if (message["name"]) read["name"] = message["name"].as<std::string>();
  if (const Field reasoning = message[message["reasoning"] ? "reasoning" : "reasoning_content"]) {
    read["reasoning_content"] = reasoning.as<std::string>();
  }
  if (role == "tool") read["tool_call_id"] = message["tool_call_id"].as<std::string>();
  if (const Field calls = message["tool_calls"]) {
    for (const Field& call : calls.items(kMaxMessages)) read["tool_calls"].push_back(read_call(call, budget));
    if (role != "assistant" && !calls.json().empty()) calls.refuse("belongs in an assistant's message");
  }
  return read;
}

void read_tool_choice(const Field& choice, Conversation& conversation) {
  if (choice.json().is_object()) {
    require_tool(conversation, function_of(choice)["name"]);
  } else {
    conversation.tool_choice = read_tool_mode(choice, "none, auto, required or a function");
  }
}

ChatOptions read_chat_options(const Field& body) {
  const bool continues = body["continue_final_message"].value_or(false);
  const bool opens_a_turn = body["add_generation_prompt"].value_or(!continues);
  if (continues && opens_a_turn) {
    body["continue_final_message"].refuse("cannot be combined with 'add_generation_prompt'");
  }
  return {.add_generation_prompt = opens_a_turn, .continue_final_message = continues};
}

void read_reasoning(const Field& body, Conversation& conversation) {
  Json& variables = conversation.variables;
  const Field thinking = body["thinking"];
  const Field reasoning = body["reasoning"];
  std::optional<bool> enabled =
      one_spelling({body["enable_thinking"], body["think"], reasoning["enabled"], reasoning["enable"]})
          .optional<bool>();
  if (thinking) {
    const auto type = thinking["type"].as<std::string>();
    thinking["type"].expect(type == "disabled" || type == "enabled" || type == "adaptive",
                            "disabled, enabled or adaptive");
    if (enabled == (type == "disabled")) thinking["type"].refuse("contradicts another field of the request");
    enabled = type != "disabled";
  }
  if (enabled) variables.emplace("enable_thinking", *enabled);
  set_reasoning_effort(conversation, one_spelling({body["reasoning_effort"], reasoning["effort"],
                                                   reasoning["reasoning_effort"]}));

  const Field budget =
      one_spelling({body["thinking_token_budget"], thinking["budget_tokens"], reasoning["max_tokens"],
                    body["thinking_budget"], body["thinking_budget_tokens"], body["max_thinking_tokens"],
                    body["reasoning_budget"], body["reasoning_budget_tokens"],
                    body["chat_template_kwargs"][kBudgetVariable]});
  if (!budget) return;
  budget.expect(budget.as<int>() >= -1, "0 or more, or -1 for no limit");
  variables[kBudgetVariable] = budget.as<int>();
}

}  // namespace

Json read_template_variables(const Field& variables) {
  for (const char* key : {"messages", "add_generation_prompt", "continue_final_message", "chat_template",
                          "tools", "documents"}) {
    if (variables[key]) variables[key].refuse("is reserved, and cannot be set here");
  }
  return variables ? variables.json() : Json::object();
}

void add_extensions(const Field& body, Conversation& conversation) {
  conversation.variables = read_template_variables(body["chat_template_kwargs"]);
  read_reasoning(body, conversation);
  body["add_special_tokens"].read_into(conversation.add_special_tokens);
  if (std::optional<Shape> shape = read_shape(body)) {
    if (conversation.shape) {
      throw InvalidRequest(shape->field, fmt::format("'{}' cannot be combined with '{}'.", shape->field,
                                                     conversation.shape->field));
    }
    conversation.shape = std::move(shape);
  }
}

Conversation read_chat(const Field& body) {
  Conversation conversation;
  ValueBudget budget;
  for (const Field& message : body["messages"].items(kMaxMessages)) {
    conversation.messages.push_back(read_message(message, budget));
  }
  if (const Field tools = body["tools"]) {
    for (const Field& tool : tools.items(kMaxTools)) {
      conversation.tools.push_back(read_tool(function_of(tool), "parameters"));
    }
  }
  read_tool_choice(body["tool_choice"], conversation);
  body["parallel_tool_calls"].read_into(conversation.parallel_calls);
  conversation.options = read_chat_options(body);
  add_extensions(body, conversation);
  return conversation;
}

}  // namespace quire::api
