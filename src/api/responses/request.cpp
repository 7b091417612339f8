#include "api/responses/request.h"

#include <algorithm>

#include "api/responses/input.h"
#include "api/responses/tools.h"
#include "api/unread_fields.h"

namespace quire::api::responses {
namespace {

using chat::Conversation;

void refuse_unsupported(const Field& body) {
  refuse_several_choices(body);
  for (const char* key : {"prompt", "moderation"}) body[key].refuse_unless(nullptr);
  if (body["conversation"]) body["conversation"].refuse("is not supported: use 'previous_response_id'");
  body["reasoning"]["mode"].refuse_unless("standard");
  body["prompt_cache_options"]["prewarm"].refuse_unless(false);
}

// Of the reasoning that it is given, a template shows what its model was trained with.
void limit_reasoning(const Field& context, std::vector<chat::Message>& messages) {
  if (!context.unless("auto").unless("all_turns")) return;
  context.expect(context == "current_turn", "auto, current_turn or all_turns");
  const auto question =
      std::ranges::find(messages.rbegin(), messages.rend(), chat::Role::kUser, &chat::Message::role);
  for (auto earlier = question; earlier != messages.rend(); ++earlier) earlier->reasoning.reset();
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

Json settings_of(const Field& body, const Request& request, bool is_stored) {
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
                   {"previous_response_id", body["previous_response_id"].json()},
                   {"store", is_stored},
                   {"truncation", "disabled"}});
  return settings;
}

}  // namespace

WireRequest<ReplyOptions> read_request(const Field& body, const SamplingParams& defaults,
                                       const serving::Origin& origin) {
  refuse_unsupported(body);
  body["metadata"].expect(!body["metadata"] || body["metadata"].json().is_object(), "an object");
  serving::TextRequest request = read_generation(body, defaults);

  ReplyOptions reply;
  Conversation conversation = read_input(body, origin, reply);
  read_tool_choice(body["tool_choice"], conversation);
  body["parallel_tool_calls"].read_into(conversation.parallel_calls);
  limit_reasoning(body["reasoning"]["context"], conversation.messages);
  set_verbosity(conversation, body["text"]["verbosity"]);
  conversation.constraint = read_text_format(body["text"]["format"]);
  read_chat_extensions(body, conversation);
  read_logprobs(body, conversation, request);
  request.input = std::move(conversation);
  refuse_unread(body, Output::kGeneration);

  reply.settings = settings_of(body, request.params, reply.keeping.has_value());
  return {std::move(request), std::move(reply)};
}

}  // namespace quire::api::responses
