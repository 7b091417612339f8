#include "api/anthropic/request.h"

#include "api/anthropic/turns.h"
#include "api/unread_fields.h"

namespace quire::api::anthropic {
namespace {

using chat::Conversation;
using chat::Role;
using chat::ToolChoice;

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
  const Field effort = read_turns(body, conversation);
  conversation.constraint = read_output_format(body);
  if (body["tool_choice"]) read_tool_choice(body["tool_choice"], conversation);
  read_chat_extensions(body, conversation);
  // Thinking is off unless asked for, as clients then expect the text in the first block.
  conversation.variables.emplace("enable_thinking", false);
  set_reasoning_effort(conversation, effort);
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
