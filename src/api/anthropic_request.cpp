#include "api/anthropic_request.h"

#include "api/limits.h"
#include "api/openai_chat.h"
#include "api/openai_request.h"
#include "api/shape.h"
#include "api/transcript.h"
#include "api/unread_fields.h"

namespace quire::api {
namespace {

// Claude Code starts its system prompt with such a line. It differs in each request, so no prefix would ever
// be found in the cache.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";

void refuse_anthropic_settings(const Field& body) {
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
    append_line(text, block["text"].as<std::string>());
  }
  return text;
}

std::string read_system(const Field& system) {
  std::string text = system ? read_text_blocks(system) : "";
  if (!text.starts_with(kBillingLine)) return text;
  const std::size_t end = text.find('\n');
  return end == std::string::npos ? "" : text.substr(end + 1);
}

void read_block(const Field& block, const std::string& role, Transcript& transcript) {
  const auto type = block["type"].as<std::string>();
  if (type == "text") {
    transcript.add_text(role, block["text"].as<std::string>());
  } else if (role != "assistant") {
    block["type"].expect(type == "tool_result", "text or tool_result, as the model reads nothing else");
    const std::string text = block["content"] ? read_text_blocks(block["content"]) : "";
    transcript.add_result(block["tool_use_id"].as<std::string>(),
                          block["is_error"].value_or(false) ? "Error: " + text : text);
  } else if (type == "tool_use") {
    block["input"].expect(block["input"].json().is_object(), "an object");
    transcript.add_call(block["id"].as<std::string>(), block["name"].as<std::string>(),
                        block["input"].json());
  } else if (type != "redacted_thinking") {  // Only the model that wrote one could read it.
    block["type"].expect(type == "thinking", "text, thinking or tool_use");
    transcript.add_reasoning(block["thinking"].as<std::string>());
  }
}

Json read_turns(const Field& body) {
  Transcript transcript;
  if (const std::string system = read_system(body["system"]); !system.empty()) {
    transcript.add_text("system", system);
  }
  const std::vector<Field> messages = body["messages"].items(kMaxMessages);
  if (messages.empty()) body["messages"].refuse("must not be empty");
  for (const Field& message : messages) {
    const auto role = message["role"].as<std::string>();
    message["role"].expect(role == "user" || role == "assistant" || role == "system",
                           "user, assistant or system");
    const Field content = message["content"];
    if (role == "system" || !content.json().is_array()) {
      transcript.add_text(role, read_text_blocks(content));
    } else {
      for (const Field& block : content.items(kMaxMessages)) read_block(block, role, transcript);
    }
  }
  return std::move(transcript).take();
}

// An assistant's message at the end is the start of the answer.
void continue_prefill(const Field& field, Conversation& conversation) {
  Json& messages = conversation.messages;
  if (messages.empty() || messages.back()["role"] != "assistant") return;
  if (messages.back().contains("tool_calls")) field.refuse("ends with a tool_use that has no tool_result");
  if (messages.back()["content"].get_ref<std::string&>().empty()) {
    messages.erase(messages.size() - 1);
    return;
  }
  if (conversation.shape) field.refuse("cannot end with an assistant's message if the output has a format");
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

void read_anthropic_tool_choice(const Field& choice, Conversation& conversation) {
  const auto type = choice["type"].as<std::string>();
  if (type == "tool") {
    require_tool(conversation, choice["name"]);
  } else if (type != "auto") {
    choice["type"].expect(type == "any" || type == "none", "auto, any, tool or none");
    conversation.tool_choice = type == "any" ? ToolChoice::kRequired : ToolChoice::kNone;
  }
  conversation.parallel_calls = !choice["disable_parallel_tool_use"].value_or(false);
}

std::optional<Shape> read_output_format(const Field& body) {
  const Field format = one_spelling({body["output_config"]["format"], body["output_format"]});
  if (!format) return std::nullopt;
  format["type"].expect(format["type"].json() == "json_schema", "\"json_schema\"");
  return Shape{schema_format(format["schema"]).dump(), format["schema"].path()};
}

}  // namespace

Conversation read_anthropic_conversation(const Field& body) {
  refuse_anthropic_settings(body);
  Conversation conversation{.messages = read_turns(body), .shape = read_output_format(body)};
  if (body["tools"]) read_tools(body["tools"], conversation);
  if (body["tool_choice"]) read_anthropic_tool_choice(body["tool_choice"], conversation);
  add_extensions(body, conversation);
  // Thinking is off unless asked for, as clients then expect the text in the first block.
  conversation.variables.emplace("enable_thinking", false);
  set_reasoning_effort(conversation, body["output_config"]["effort"]);
  continue_prefill(body["messages"], conversation);
  return conversation;
}

Job read_anthropic_message(const Field& body, const Prompter& prompter, const SamplingParams& defaults) {
  const Conversation conversation = read_anthropic_conversation(body);
  Job job = read_job(body, defaults);
  refuse_several_choices(body);
  body["max_tokens"].as<int>();  // It is required.
  one_spelling({body["max_tokens"], body["max_completion_tokens"], body["max_output_tokens"]});
  job.context_may_end_it = true;
  refuse_unread(body, Output::kGeneration);
  prompter.prepare(conversation, job);
  return job;
}

}  // namespace quire::api
