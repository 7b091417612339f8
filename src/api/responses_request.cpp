#include "api/responses_request.h"

#include <algorithm>

#include "api/limits.h"
#include "api/openai_chat.h"
#include "api/openai_request.h"
#include "api/responses_tools.h"
#include "api/shape.h"
#include "api/transcript.h"
#include "api/unread_fields.h"

namespace quire::api {
namespace {

void refuse_responses_settings(const Field& body) {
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
    append_line(text, part[type == "refusal" ? "refusal" : "text"].as<std::string>());
  }
  return text;
}

std::string read_item_role(const Field& field) {
  const auto role = field.as<std::string>();
  field.expect(role == "system" || role == "developer" || role == "user" || role == "assistant",
               "system, developer, user or assistant");
  return role == "developer" ? "system" : role;
}

void read_item(const Field& item, Transcript& transcript, ValueBudget& budget) {
  const auto type = item["type"].value_or<std::string>("message");
  if (type == "message") {
    transcript.add_message(read_item_role(item["role"]), read_text(item["content"]));
  } else if (type == "reasoning") {
    const Field text = item[item["content"].json().empty() ? "summary" : "content"];
    if (text) transcript.add_reasoning(read_text(text));
  } else if (type == "function_call") {
    transcript.add_call(item["call_id"].as<std::string>(), read_full_name(item),
                        read_arguments(item["arguments"], budget));
  } else {
    item["type"].expect(type == "function_call_output",
                        "message, reasoning, function_call or function_call_output");
    transcript.add_result(item["call_id"].as<std::string>(), read_text(item["output"]));
  }
}

Json read_input(const Field& body) {
  Transcript transcript;
  if (body["instructions"]) transcript.add_message("system", body["instructions"].as<std::string>());
  const Field input = body["input"];
  if (input.json().is_string()) {
    transcript.add_message("user", input.as<std::string>());
  } else {
    input.expect(input.json().is_array(), "a string or an array of items");
    ValueBudget budget;
    for (const Field& item : input.items(kMaxMessages)) read_item(item, transcript, budget);
  }
  return std::move(transcript).take();
}

std::optional<Shape> read_text_format(const Field& format) {
  if (!format) return std::nullopt;
  const auto type = format["type"].as<std::string>();
  if (type == "json_schema" || (type == "json_object" && format["schema"])) {
    return Shape{schema_format(format["schema"]).dump(), format["schema"].path()};
  }
  if (type == "json_object") return Shape{object_format().dump(), format.path()};
  format["type"].expect(type == "text", "text, json_object or json_schema");
  return std::nullopt;
}

void read_logprobs(const Field& body, const Conversation& conversation, Job& job) {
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
  job.request.logprobs = top_logprobs;
  job.field_names["logprobs"] = "top_logprobs";
}

}  // namespace

Job read_response(const Field& body, const Prompter& prompter, const SamplingParams& defaults) {
  refuse_responses_settings(body);
  body["metadata"].expect(!body["metadata"] || body["metadata"].json().is_object(), "an object");
  Job job = read_job(body, defaults);

  Conversation conversation{.messages = read_input(body), .messages_field = "input"};
  read_response_tools(body, conversation);
  conversation.shape = read_text_format(body["text"]["format"]);
  add_extensions(body, conversation);
  read_logprobs(body, conversation, job);
  refuse_unread(body, Output::kGeneration);
  prompter.prepare(conversation, job);
  return job;
}

}  // namespace quire::api
