#include "api/responses/reply.h"

#include <fmt/format.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "api/block_writer.h"
#include "api/errors.h"
#include "api/token_fields.h"
#include "serving/origin.h"

namespace quire::api::responses {
namespace {

using Kind = Part::Kind;

// Even a stream holds them all, and its last four events each repeat them.
constexpr std::size_t kMaxResponseLogprobs = serving::kMaxReplyLogprobs / 4;

// About its memory.
std::size_t json_bytes(const Json& value) {
  if (value.is_string())
    return kJsonValueBytes + kJsonAllocationBytes + value.get_ref<const std::string&>().size();
  if (!value.is_structured()) return kJsonValueBytes;
  std::size_t bytes = kJsonValueBytes + kJsonAllocationBytes;
  for (auto item = value.begin(); item != value.end(); ++item) {
    bytes += json_bytes(*item) + (value.is_object() ? kJsonAllocationBytes + item.key().size() : 0);
  }
  return bytes;
}

Json usage_json(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

// Of the events that carry a block's text.
std::string event_stem(Kind kind) {
  if (kind == Kind::kToolCall) return "function_call_arguments";
  return kind == Kind::kText ? "output_text" : "reasoning_text";
}

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(ReplyOptions options, ReplyHeader header)
      : options_(std::move(options)), header_(std::move(header)) {}

  void add_last_chunks(const Usage& usage, Events& events) override {
    events.push_back(event(status(), {{"response", answer(usage)}}));
  }

  // Events repeat the settings, the text and the logprobs, and each event is copied on its way out.
  ReplyCosts costs() const override {
    constexpr std::size_t kCopies = 16;
    return {.fixed_bytes = kCopies * json_bytes(options_.settings),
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
    if (delta.first) seed_ = seed_json(delta);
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
    if (block.kind == Kind::kToolCall) return;
    events.push_back(item_event(block, "content_part.added", {{"part", content_part(block)}}));
  }

  void grow(const Part& block, const std::string& text, Events& events) override {
    Json fields = {{"delta", text}};
    if (block.kind == Kind::kText) fields["logprobs"] = new_logprobs();
    events.push_back(item_event(block, event_stem(block.kind) + ".delta", fields));
  }

  void close(const Part& block, bool cut_off, Events& events) override {
    const std::string done = event_stem(block.kind) + ".done";
    if (block.kind == Kind::kToolCall) {
      item_["arguments"] = block.text;
      events.push_back(item_event(block, done, {{"name", item_["name"]}, {"arguments", block.text}}));
    } else {
      Json fields = {{"text", block.text}};
      if (block.kind == Kind::kText) {
        if (next_token_ < std::ssize(tokens_)) grow(block, "", events);  // Such as EOS.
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
    body["usage"] = usage_json(usage);
    if (cut_off_) {
      body["incomplete_details"] = {{"reason", "max_output_tokens"}};
    } else {
      body["completed_at"] = std::time(nullptr);
    }
    return body;
  }

  const char* status() const { return cut_off_ ? "incomplete" : "completed"; }

  Json response(const char* status) const {
    Json body = {{"id", "resp_" + header_.request_id},
                 {"object", "response"},
                 {"created_at", created_},
                 {"completed_at", nullptr},
                 {"model", header_.model_name},
                 {"status", status},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"output", output_},
                 {"usage", nullptr},
                 {"seed", seed_}};
    body.update(options_.settings);
    return body;
  }

  Json empty_item(const Part& block) const {
    const Json none = Json::array();
    if (block.kind == Kind::kText) {
      return {
          {"type", "message"}, {"id", serving::random_id("msg_")}, {"role", "assistant"}, {"content", none}};
    }
    if (block.kind == Kind::kReasoning) {
      return {{"type", "reasoning"}, {"id", serving::random_id("rs_")}, {"summary", none}, {"content", none}};
    }
    Json call = {{"type", "function_call"},
                 {"id", serving::random_id("fc_")},
                 {"call_id", serving::random_id("call_")},
                 {"name", block.name},
                 {"arguments", ""}};
    if (const auto found = options_.namespaced.find(block.name); found != options_.namespaced.end())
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
      added.push_back(logprob_json({header_.tokenizer}, tokens_[next_token_]));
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
    if (block.kind != Kind::kToolCall) placed["content_index"] = 0;
    placed.update(fields);
    return placed;
  }

  ReplyOptions options_;
  ReplyHeader header_;
  std::time_t created_ = std::time(nullptr);

  Json output_ = Json::array();  // The closed items.
  Json item_;                    // The open one,
  Json logprobs_;                // and those of its text.
  std::vector<ScoredToken> tokens_;
  std::size_t kept_logprobs_ = 0;
  Json seed_;
  std::int64_t next_token_ = 0;
  std::int64_t next_event_ = 0;
  bool cut_off_ = false;
};

}  // namespace

std::unique_ptr<ReplyWriter> response_writer(ReplyOptions options, ReplyHeader header) {
  return std::make_unique<ResponseWriter>(std::move(options), std::move(header));
}

}  // namespace quire::api::responses
