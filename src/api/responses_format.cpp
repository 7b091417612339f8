#include "api/responses_format.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "api/block_format.h"
#include "api/footprint.h"
#include "api/limits.h"
#include "api/responses_tools.h"

namespace quire::api {
namespace {

using Kind = Part::Kind;

// Even a stream holds them all, and its last four events each repeat them.
constexpr std::size_t kMaxResponseLogprobs = kMaxReplyLogprobs / 4;

// 0.7f would otherwise be written as 0.699999988079071.
Json shortest(float number) { return Json::parse(fmt::format("{}", number)); }

// A response repeats its request's settings.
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

Json responses_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

// Of the events that carry a block's text.
std::string event_stem(Kind kind) {
  if (kind == Kind::kCall) return "function_call_arguments";
  return kind == Kind::kText ? "output_text" : "reasoning_text";
}

class ResponsesFormat final : public BlockFormat {
 public:
  ResponsesFormat(const Field& body, const Job& job, const Author& author)
      : author_(&author), settings_(settings_of(body, job.request)), id_("resp_" + job.origin.id) {
    for (const Function& function : list_functions(body["tools"])) {
      if (function.space.empty()) continue;
      namespaced_[full_name(function.space, function.name)] = {{"name", function.name},
                                                               {"namespace", function.space}};
    }
  }

  void add_last_chunks(const Usage& usage, Events& events) override {
    events.push_back(event(status(), {{"response", answer(usage)}}));
  }

  // Events repeat the settings, the text and the logprobs, and each event is copied on its way out.
  ReplyCosts costs() const override {
    constexpr std::size_t kCopies = 16;
    return {.fixed_bytes = kCopies * json_bytes(settings_),
            .per_text_byte = kCopies,
            .per_logprob = 2560,
            .stream_keeps_all = true};
  }

  // Codex reads the response's error, and OpenAI's clients raise the event's own.
  Json error_chunk(const std::exception& error) override {
    const Json cause = body_of(error)["error"];
    Json failed = response("failed");
    failed["error"] = {{"code", "server_error"}, {"message", cause["message"]}};
    return event("failed", {{"response", std::move(failed)}, {"error", cause}});
  }

 private:
  void see(const Delta& delta, const Usage& so_far) override {
    cut_off_ = delta.finish == FinishReason::kLength;
    for (const PlacedToken& placed : delta.tokens) keep(placed.token);
    next_token_ = std::max(next_token_, so_far.reasoning_tokens);  // Reasoning comes first, and is no text.
  }

  void keep(const ScoredToken& token) {
    kept_logprobs_ += 1 + token.top.size();
    if (kept_logprobs_ > kMaxResponseLogprobs) {
      throw InvalidRequest("top_logprobs",
                           fmt::format("The response has grown past the limit of {} logprobs: "
                                       "ask for fewer, or stream a chat completion.",
                                       kMaxResponseLogprobs));
    }
    tokens_.push_back(token);
  }

  void start(const Usage&, Events& events) override {
    for (const char* type : {"created", "in_progress"}) {
      events.push_back(event(type, {{"response", response("in_progress")}}));
    }
  }

  void open(const Part& block, Events& events) override {
    item_ = empty_item(block);
    item_["status"] = "in_progress";
    logprobs_ = Json::array();
    events.push_back(event("output_item.added", {{"output_index", output_.size()}, {"item", item_}}));
    if (block.kind == Kind::kCall) return;
    events.push_back(item_event(block, "content_part.added", {{"part", content_part(block)}}));
  }

  void grow(const Part& block, const std::string& text, Events& events) override {
    Json fields = {{"delta", text}};
    if (block.kind == Kind::kText) fields["logprobs"] = new_logprobs();
    events.push_back(item_event(block, event_stem(block.kind) + ".delta", fields));
  }

  void close(const Part& block, bool cut_off, Events& events) override {
    const std::string done = event_stem(block.kind) + ".done";
    if (block.kind == Kind::kCall) {
      item_["arguments"] = block.text;
      events.push_back(item_event(block, done, {{"name", item_["name"]}, {"arguments", block.text}}));
    } else {
      Json fields = {{"text", block.text}};
      if (block.kind == Kind::kText) {
        if (next_token_ < std::ssize(tokens_)) grow(block, "", events);  // Such as the end token.
        fields["logprobs"] = logprobs_;
      }
      item_["content"].push_back(content_part(block));
      logprobs_.clear();
      events.push_back(item_event(block, done, fields));
      events.push_back(item_event(block, "content_part.done", {{"part", item_["content"][0]}}));
    }
    item_["status"] = cut_off ? "incomplete" : "completed";
    events.push_back(event("output_item.done", {{"output_index", output_.size()}, {"item", item_}}));
    output_.push_back(std::move(item_));
  }

  Json answer(const Usage& usage) const override {
    Json body = response(status());
    body["usage"] = responses_usage(usage);
    if (cut_off_) {
      body["incomplete_details"] = {{"reason", "max_output_tokens"}};
    } else {
      body["completed_at"] = std::time(nullptr);
    }
    return body;
  }

  const char* status() const { return cut_off_ ? "incomplete" : "completed"; }

  Json response(const char* status) const {
    Json body = {{"id", id_},
                 {"object", "response"},
                 {"created_at", created_},
                 {"completed_at", nullptr},
                 {"model", author_->model_name},
                 {"status", status},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"output", output_},
                 {"usage", nullptr}};
    body.update(settings_);
    return body;
  }

  Json empty_item(const Part& block) const {
    const Json none = Json::array();
    if (block.kind == Kind::kText) {
      return {{"type", "message"}, {"id", random_id("msg_")}, {"role", "assistant"}, {"content", none}};
    }
    if (block.kind == Kind::kReasoning) {
      return {{"type", "reasoning"}, {"id", random_id("rs_")}, {"summary", none}, {"content", none}};
    }
    Json call = {{"type", "function_call"},
                 {"id", random_id("fc_")},
                 {"call_id", random_id("call_")},
                 {"name", block.name},
                 {"arguments", ""}};
    if (const auto found = namespaced_.find(block.name); found != namespaced_.end())
      call.update(found->second);
    return call;
  }

  Json content_part(const Part& block) const {
    Json part = {{"type", event_stem(block.kind)}, {"text", block.text}};
    if (block.kind == Kind::kText) part.update({{"annotations", Json::array()}, {"logprobs", logprobs_}});
    return part;
  }

  Json new_logprobs() {
    Json added = Json::array();
    for (; next_token_ < std::ssize(tokens_); ++next_token_) {
      added.push_back(logprob_json(*author_->tokenizer, tokens_[next_token_]));
      logprobs_.push_back(added.back());
    }
    return added;
  }

  Json event(const std::string& type, const Json& fields) {
    Json event = {{"type", "response." + type}, {"sequence_number", next_event_++}};
    event.update(fields);
    return event;
  }

  Json item_event(const Part& block, const std::string& type, const Json& fields) {
    Json placed = event(type, {{"item_id", item_["id"]}, {"output_index", output_.size()}});
    if (block.kind != Kind::kCall) placed["content_index"] = 0;
    placed.update(fields);
    return placed;
  }

  const Author* author_;
  Json settings_;
  std::map<std::string, Json> namespaced_;  // By the name that the model knows.
  std::string id_;
  std::time_t created_ = std::time(nullptr);

  Json output_ = Json::array();  // The closed items.
  Json item_;                    // The open one,
  Json logprobs_;                // and those of its text.
  std::vector<ScoredToken> tokens_;
  std::size_t kept_logprobs_ = 0;
  std::int64_t next_token_ = 0;
  std::int64_t next_event_ = 0;
  bool cut_off_ = false;
};

}  // namespace

std::unique_ptr<Format> responses_format(const Field& body, const Job& job, const Author& author) {
  return std::make_unique<ResponsesFormat>(body, job, author);
}

}  // namespace quire::api
