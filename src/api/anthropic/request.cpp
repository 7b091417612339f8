#include "api/anthropic/request.h"

#include "api/unread_fields.h"

namespace quire::api::anthropic {
namespace {

using chat::Conversation;
using chat::Role;
using chat::ToolChoice;

// Claude Code starts its system prompt with such a line. It differs in each request, so no prefix would ever
// be found in the cache.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";

void refuse_unsupported(const Field& body) {
  for (const char* key : {"container", "compaction", "thread", "resumption"})
    body[key].refuse_unless(nullptr);
  body["output_config"]["task_budget"].refuse_unless(nullptr);
  const Field edits = body["context_management"]["edits"];
  if (!edits) return;
  for (const Field& edit : edits.items(kMaxMessages)) {
    const Json& keep = edit["keep"].json();
    if (keep != "all" && keep != Json{{"type", "all"}}) edit.refuse("is not supported, unless it keeps all");
  }
}

std::string read_text_blocks(const Field& content) {
  if (content.json().is_string()) return content.as<std::string>();
  content.expect(content.json().is_array(), "a string or an array of text blocks");
  std::string text;
  for (const Field& block : content.items(kMaxMessages)) {
    block["type"].expect(block["type"].json() == "text", "\"text\", as the model reads nothing else");
    chat::append_line(text, block["text"].as<std::string>());
  }
  return text;
}

std::string read_system(const Field& system) {
  std::string text = system ? read_text_blocks(system) : "";
  if (!text.starts_with(kBillingLine)) return text;
  const std::size_t end = text.find('\n');
  return end == std::string::npos ? "" : text.substr(end + 1);
}

void read_block(const Field& block, Role role, Conversation& conversation) {
  const auto type = block["type"].as<std::string>();
  if (type == "text") {
    conversation.add_text(role, block["text"].as<std::string>());
  } else if (role != Role::kAssistant) {
    block["type"].expect(type == "tool_result", "text or tool_result, as the model reads nothing else");
    const std::string text = block["content"] ? read_text_blocks(block["content"]) : "";
    conversation.messages.push_back({.role = Role::kTool,
                                     .content = block["is_error"].value_or(false) ? "Error: " + text : text,
                                     .tool_call_id = block["tool_use_id"].as<std::string>()});
  } else if (type == "tool_use") {
    block["input"].expect(block["input"].json().is_object(), "an object");
    conversation.turn_of(role).tool_calls.push_back(
        {block["id"].as<std::string>(), block["name"].as<std::string>(), block["input"].json()});
  } else if (type != "redacted_thinking") {  // Only the model that wrote one could read it.
    block["type"].expect(type == "thinking", "text, thinking or tool_use");
    conversation.add_reasoning(block["thinking"].as<std::string>());
  }
}

void read_turns(const Field& body, Conversation& conversation) {
  if (const std::string system = read_system(body["system"]); !system.empty()) {
    conversation.add_text(Role::kSystem, system);
  }
  const std::vector<Field> messages = body["messages"].items(kMaxMessages);
  if (messages.empty()) body["messages"].refuse("must not be empty");
  for (const Field& message : messages) {
    const auto name = message["role"].as<std::string>();
    message["role"].expect(name == "user" || name == "assistant" || name == "system",
                           "user, assistant or system");
    const Role role = *role_named(name);
    const Field content = message["content"];
    if (role == Role::kSystem || !content.json().is_array()) {
      conversation.add_text(role, read_text_blocks(content));
    } else {
      for (const Field& block : content.items(kMaxMessages)) read_block(block, role, conversation);
    }
  }
}

// An assistant's message at the end is the start of the output.
void continue_prefill(const Field& field, Conversation& conversation) {
  std::vector<chat::Message>& messages = conversation.messages;
  if (messages.empty() || messages.back().role != Role::kAssistant) return;
  if (!messages.back().tool_calls.empty()) field.refuse("ends with a tool_use that has no tool_result");
  if (messages.back().content.empty()) {
    messages.pop_back();
    return;
  }
  if (conversation.constraint)
    field.refuse("cannot end with an assistant's message if the output has a format");
  conversation.options = {.add_generation_prompt = false, .continue_final_message = true};
}

void read_tools(const Field& tools, Conversation& conversation) {
  for (const Field& tool : tools.items(kMaxTools)) {
    tool["type"].expect(!tool["type"] || tool["type"].json() == "custom",
                        "\"custom\", as Quire has no other tools");
    tool["input_examples"].refuse_unless(Json::array());
    conversation.tools.push_back(read_tool(tool, "input_schema"));
  }
}

void read_tool_choice(const Field& choice, Conversation& conversation) {
  const auto type = choice["type"].as<std::string>();
  if (type == "tool") {
    require_tool(conversation, choice["name"]);
  } else if (type != "auto") {
    choice["type"].expect(type == "any" || type == "none", "auto, any, tool or none");
    conversation.tool_choice = type == "any" ? ToolChoice::kRequired : ToolChoice::kNone;
  }
  conversation.parallel_calls = !choice["disable_parallel_tool_use"].value_or(false);
}

std::optional<grammar::Constraint> read_output_format(const Field& body) {
  const Field format = one_spelling({body["output_config"]["format"], body["output_format"]});
  if (!format) return std::nullopt;
  format["type"].expect(format["type"].json() == "json_schema", "\"json_schema\"");
  return grammar::json_schema(format["schema"]);
}

Conversation read_conversation(const Field& body) {
  refuse_unsupported(body);
  Conversation conversation;
  read_turns(body, conversation);
  conversation.constraint = read_output_format(body);
  if (body["tools"]) read_tools(body["tools"], conversation);
  if (body["tool_choice"]) read_tool_choice(body["tool_choice"], conversation);
  read_chat_extensions(body, conversation);
  // Thinking is off unless asked for, as clients then expect the text in the first block.
  conversation.variables.emplace("enable_thinking", false);
  set_reasoning_effort(conversation, body["output_config"]["effort"]);
  continue_prefill(body["messages"], conversation);
  return conversation;
}

}  // namespace

WireRequest<ReplyOptions> read_request(const Field& body, const SamplingParams& defaults) {
  Conversation conversation = read_conversation(body);
  serving::TextRequest request = read_generation(body, defaults);
  request.input = std::move(conversation);
  request.context_may_end_it = true;
  refuse_several_choices(body);
  const ReplyOptions reply{.max_tokens = body["max_tokens"].as<int>(),
                           .hides_thinking = body["thinking"]["display"] == "omitted"};
  one_spelling({body["max_tokens"], body["max_completion_tokens"], body["max_output_tokens"]});
  refuse_unread(body, Output::kGeneration);
  return {std::move(request), reply};
}

serving::Input read_count_tokens(const Field& body) {
  Conversation conversation = read_conversation(body);
  refuse_unread(body, Output::kPrompt);
  return conversation;
}

}  // namespace quire::api::anthropic
