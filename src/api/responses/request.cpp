#include "api/responses/request.h"

#include <algorithm>

#include "api/responses/tools.h"
#include "api/unread_fields.h"

namespace quire::api::responses {
namespace {

using chat::Conversation;
using chat::Role;

void refuse_unsupported(const Field& body) {
  refuse_several_choices(body);
  for (const char* key : {"prompt", "moderation"}) body[key].refuse_unless(nullptr);
  for (const char* key : {"previous_response_id", "conversation"}) {
    if (body[key]) body[key].refuse("is not supported, as nothing is stored: send all the items in 'input'");
  }
  body["text"]["verbosity"].refuse_unless("medium");
  body["reasoning"]["mode"].refuse_unless("standard");
  body["reasoning"]["context"].refuse_unless("auto");
  body["prompt_cache_options"]["prewarm"].refuse_unless(false);
}

std::string read_text(const Field& content) {
  if (content.json().is_string()) return content.as<std::string>();
  content.expect(content.json().is_array(), "a string or an array of text parts");
  std::string text;
  for (const Field& part : content.items(kMaxMessages)) {
    const auto type = part["type"].as<std::string>();
    part["type"].expect(type.ends_with("_text") || type == "text" || type == "refusal",
                        "a kind of text, as the model reads nothing else");
    chat::append_line(text, part[type == "refusal" ? "refusal" : "text"].as<std::string>());
  }
  return text;
}

// Unlike those of other roles, a user's messages stay apart.
void add_message(Role role, const std::string& text, Conversation& conversation) {
  if (role == Role::kUser) conversation.messages.push_back({.role = role});
  conversation.add_text(role, text);
}

void read_item(const Field& item, Conversation& conversation, ValueBudget& budget) {
  const auto type = item["type"].value_or<std::string>("message");
  if (type == "message") {
    const std::optional<Role> role = role_named(item["role"].as<std::string>());
    item["role"].expect(role && role != Role::kTool, "system, developer, user or assistant");
    add_message(*role, read_text(item["content"]), conversation);
  } else if (type == "reasoning") {
    const Field text = item[item["content"].json().empty() ? "summary" : "content"];
    if (text) conversation.add_reasoning(read_text(text));
  } else if (type == "function_call") {
    conversation.turn_of(Role::kAssistant)
        .tool_calls.push_back({item["call_id"].as<std::string>(), read_full_name(item),
                               read_arguments(item["arguments"], budget)});
  } else {
    item["type"].expect(type == "function_call_output",
                        "message, reasoning, function_call or function_call_output");
    conversation.messages.push_back({.role = Role::kTool,
                                     .content = read_text(item["output"]),
                                     .tool_call_id = item["call_id"].as<std::string>()});
  }
}

Conversation read_input(const Field& body) {
  Conversation conversation{.messages_field = "input"};
  if (body["instructions"]) conversation.add_text(Role::kSystem, body["instructions"].as<std::string>());
  const Field input = body["input"];
  if (input.json().is_string()) {
    add_message(Role::kUser, input.as<std::string>(), conversation);
  } else {
    input.expect(input.json().is_array(), "a string or an array of items");
    ValueBudget budget;
    for (const Field& item : input.items(kMaxMessages)) read_item(item, conversation, budget);
  }
  return conversation;
}

std::optional<grammar::Constraint> read_text_format(const Field& format) {
  if (!format) return std::nullopt;
  const auto type = format["type"].as<std::string>();
  if (type == "json_schema" || (type == "json_object" && format["schema"])) {
    return grammar::json_schema(format["schema"]);
  }
  if (type == "json_object") return grammar::any_object(format);
  format["type"].expect(type == "text", "text, json_object or json_schema");
  return std::nullopt;
}

void read_logprobs(const Field& body, const Conversation& conversation, serving::TextRequest& request) {
  const Field include = body["include"];
  include.expect(!include || include.json().is_array(), "an array");
  const int top_logprobs = body["top_logprobs"].value_or(0);
  if (top_logprobs == 0 && std::ranges::count(include.json(), Json("message.output_text.logprobs")) == 0)
    return;
  // Nothing tells which tokens are a text's and which a call's.
  if (conversation.may_call()) {
    body[top_logprobs == 0 ? "include" : "top_logprobs"].refuse(
        "asks for logprobs, which cannot be combined with 'tools' here: use /v1/chat/completions");
  }
  request.params.logprobs = top_logprobs;
  request.names.logprobs = "top_logprobs";
}

// 0.7f would otherwise be written as 0.699999988079071.
Json shortest(float number) { return Json::parse(fmt::format("{}", number)); }

Json settings_of(const Field& body, const Request& request) {
  Json settings = {
      {"instructions", nullptr},     {"max_output_tokens", nullptr}, {"metadata", Json::object()},
      {"parallel_tool_calls", true}, {"reasoning", nullptr},         {"text", Json::object()},
      {"tool_choice", "auto"},       {"tools", Json::array()},       {"top_logprobs", 0}};
  for (const auto& [key, value] : settings.items()) {
    if (body[key]) value = body[key].json();
  }
  settings["text"].emplace("format", Json{{"type", "text"}});
  settings.update({{"temperature", shortest(request.sampling.temperature)},
                   {"top_p", shortest(request.sampling.top_p)},
                   {"background", false},
                   {"previous_response_id", nullptr},
                   {"store", false},
                   {"truncation", "disabled"}});
  return settings;
}

}  // namespace

WireRequest<ReplyOptions> read_request(const Field& body, const SamplingParams& defaults) {
  refuse_unsupported(body);
  body["metadata"].expect(!body["metadata"] || body["metadata"].json().is_object(), "an object");
  serving::TextRequest request = read_generation(body, defaults);

  Conversation conversation = read_input(body);
  NamespacedTools namespaced = read_tools(body, conversation);
  conversation.constraint = read_text_format(body["text"]["format"]);
  read_chat_extensions(body, conversation);
  read_logprobs(body, conversation, request);
  request.input = std::move(conversation);
  refuse_unread(body, Output::kGeneration);

  ReplyOptions reply{settings_of(body, request.params), std::move(namespaced)};
  return {std::move(request), std::move(reply)};
}

}  // namespace quire::api::responses
