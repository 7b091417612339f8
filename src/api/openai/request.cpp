#include "api/openai/request.h"

#include <algorithm>
#include <utility>

#include "api/custom_tools.h"
#include "api/media.h"
#include "api/unread_fields.h"

namespace quire::api::openai {
namespace {

using chat::Conversation;
using chat::Role;

void refuse_fields_of_chat(const Field& body) {
  const auto refuse_if = [&](const char* key, bool asks) {
    if (body[key] && asks) body[key].refuse("is supported by /v1/chat/completions only");
  };
  const Json& choice = body["tool_choice"].json();
  refuse_if("tools", !body["tools"].json().empty());
  refuse_if("tool_choice", choice != "none" && choice != "auto");
  refuse_if("reasoning_effort", true);
  refuse_if("include_reasoning", body["include_reasoning"].json() != true);
  body["parallel_tool_calls"].optional<bool>();  // Either holds where there are no calls.
}

std::string read_content(const Field& content, bool is_under_way) {
  if (content.json().is_string()) return content.as<std::string>();
  content.expect(content.json().is_array(), "a string or an array of text parts");
  std::string text;
  std::string_view separator;
  for (const Field& part : content.items(kMaxMessages)) {
    const auto type = part["type"].as<std::string>();
    const bool is_text = type == "text" || type == "refusal";
    text.append(separator).append(is_text ? part[type].as<std::string>()
                                          : note_of_media(part["type"], is_under_way));
    separator = "\n";
  }
  return text;
}

bool is_custom(const Field& field) { return field["type"] == "custom"; }

// A tool, a call and a tool choice each have their details in a member that is named for their type.
Field details_of(const Field& field) {
  if (is_custom(field)) return field["custom"];
  field["type"].expect(!field["type"] || field["type"] == "function", "function or custom");
  return field["function"];
}

chat::ToolCall read_tool_call(const Field& call, ValueBudget& budget) {
  const Field details = details_of(call);
  return {
      call["id"].as<std::string>(), details["name"].as<std::string>(),
      is_custom(call) ? custom_arguments(details["input"]) : read_arguments(details["arguments"], budget)};
}

chat::Message read_message(const Field& field, bool is_under_way, ValueBudget& budget) {
  const std::optional<Role> role = role_named(field["role"].as<std::string>());
  field["role"].expect(role.has_value(), "system, developer, user, assistant or tool");
  const bool is_assistant = role == Role::kAssistant;
  const Field content = field[is_assistant && !field["content"] ? "refusal" : "content"];
  chat::Message message{
      .role = *role,
      .content = is_assistant && !content ? "" : read_content(content, is_under_way),
      .name = field["name"].optional<std::string>(),
      .reasoning = field[field["reasoning"] ? "reasoning" : "reasoning_content"].optional<std::string>()};
  if (role == Role::kTool) message.tool_call_id = field["tool_call_id"].as<std::string>();
  if (const Field calls = field["tool_calls"]) {
    for (const Field& call : calls.items(kMaxMessages))
      message.tool_calls.push_back(read_tool_call(call, budget));
    if (!is_assistant && !calls.json().empty()) calls.refuse("belongs in an assistant's message");
  }
  return message;
}

void read_tool_choice(const Field& choice, Conversation& conversation) {
  if (!choice.json().is_object()) {
    conversation.tool_choice = read_tool_mode(choice, "none, auto, required or a function");
  } else if (choice["type"] == "allowed_tools") {
    const Field allowed = choice["allowed_tools"];
    std::vector<Field> names = allowed["tools"].items(kMaxTools);
    for (Field& name : names) name = details_of(name)["name"];
    allow_tools(conversation, names);
    conversation.tool_choice = read_tool_mode(allowed["mode"], "auto or required");
  } else {
    require_tool(conversation, details_of(choice)["name"]);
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

Conversation read_conversation(const Field& body) {
  Conversation conversation;
  ValueBudget budget;
  bool is_under_way = !body["tools"].json().empty();
  for (const Field& message : body["messages"].items(kMaxMessages)) {
    is_under_way |= message["role"] == "assistant" || message["role"] == "tool";
    conversation.messages.push_back(read_message(message, is_under_way, budget));
  }
  set_verbosity(conversation, body["verbosity"]);
  if (const Field tools = body["tools"]) {
    for (const Field& tool : tools.items(kMaxTools)) {
      conversation.tools.push_back(is_custom(tool) ? read_custom_tool(details_of(tool))
                                                   : read_tool(details_of(tool), "parameters"));
    }
  }
  read_tool_choice(body["tool_choice"], conversation);
  body["parallel_tool_calls"].read_into(conversation.parallel_calls);
  conversation.options = read_chat_options(body);
  read_chat_extensions(body, conversation);
  return conversation;
}

std::set<std::string> names_of_custom_tools(const Field& tools) {
  std::set<std::string> names;
  if (!tools) return names;
  for (const Field& tool : tools.items()) {
    if (is_custom(tool)) names.insert(details_of(tool)["name"].as<std::string>());
  }
  return names;
}

void read_token_reports(const Field& body, serving::OutputOptions& output) {
  output.with_ids = output.with_prompt_ids = body["return_token_ids"].value_or(false);
  output.prompt_logprobs = body["prompt_logprobs"].optional<int>();
}

ReplyOptions read_reply_options(const Field& body, const serving::TextRequest& request) {
  const bool usage_at_end = body["stream_options"]["include_usage"].value_or(false);
  return {
      .stream = request.output.stream,
      .with_logprobs = request.params.logprobs.has_value(),
      .with_reasoning = body["include_reasoning"].value_or(true),
      .usage_at_end = usage_at_end,
      .usage_throughout = body["stream_options"]["continuous_usage_stats"].value_or(false) && usage_at_end,
      .with_ids = request.output.with_ids,
      .with_prompt_logprobs = request.output.prompt_logprobs.has_value(),
      .names_tokens_by_id = body["return_tokens_as_token_ids"].optional<bool>()};
}

}  // namespace

WireRequest<ReplyOptions> read_completion(const Field& body, const SamplingParams& defaults) {
  constexpr int kDefaultMaxTokens = 16;
  refuse_fields_of_chat(body);
  serving::TextRequest request = read_generation(body, defaults);
  Request& params = request.params;
  if (!limits_length(body)) params.max_tokens = std::max(kDefaultMaxTokens, params.min_tokens);
  params.logprobs = body["logprobs"].optional<int>();

  auto& completion = request.input.emplace<serving::Completion>();
  completion.constraint = read_constraint(body);
  body["echo"].read_into(completion.echo);
  body["add_special_tokens"].read_into(completion.add_special_tokens);
  completion.prompts = read_prompts(body["prompt"]);
  read_token_reports(body, request.output);
  // As in vLLM, the prompt then comes back beside the choice, so that its logprobs line up with its
  // token_ids.
  if (request.output.with_ids && std::exchange(completion.echo, false) && !request.output.prompt_logprobs)
    request.output.prompt_logprobs = params.logprobs;

  const ReplyOptions reply = read_reply_options(body, request);
  refuse_unread(body, Output::kGeneration);
  return {std::move(request), reply};
}

WireRequest<ReplyOptions> read_chat_completion(const Field& body, const SamplingParams& defaults) {
  serving::TextRequest request = read_generation(body, defaults);
  if (body["echo"].value_or(false)) body["echo"].refuse("is supported by /v1/completions only");
  const int top_logprobs = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) {
    request.params.logprobs = top_logprobs;
  } else if (top_logprobs != 0) {
    body["top_logprobs"].refuse("needs 'logprobs' to be true");
  }
  request.names.logprobs = "top_logprobs";
  request.input = read_conversation(body);
  read_token_reports(body, request.output);
  request.output.reports_prompt_once = true;

  ReplyOptions reply = read_reply_options(body, request);
  reply.custom_tools = names_of_custom_tools(body["tools"]);
  refuse_unread(body, Output::kGeneration);
  return {std::move(request), std::move(reply)};
}

serving::Input read_tokenize(const Field& body) {
  if (body["prompt"] && body["messages"]) body["prompt"].refuse("cannot be combined with 'messages'");
  serving::Input input;
  if (body["messages"]) {
    input = read_conversation(body);
  } else {
    auto& completion = input.emplace<serving::Completion>();
    completion.prompts.push_back({body["prompt"].as<std::string>()});
    body["add_special_tokens"].read_into(completion.add_special_tokens);
  }
  refuse_unread(body, Output::kPrompt);
  return input;
}

}  // namespace quire::api::openai
