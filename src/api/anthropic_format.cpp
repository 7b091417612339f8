#include "api/anthropic_format.h"

#include <nlohmann/json.hpp>

#include "api/block_format.h"
#include "api/conversation.h"

namespace quire::api {
namespace {

using Kind = Part::Kind;

// Some clients drop a thinking block that has no signature. Quire never checks one.
constexpr const char* kSignature = "unsigned";

// Unlike OpenAI's, these input_tokens leave out the cached ones.
Json anthropic_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens}}}};
}

class AnthropicFormat final : public BlockFormat {
 public:
  AnthropicFormat(const Field& body, const Job& job, const Author& author)
      : author_(&author),
        max_tokens_(body["max_tokens"].as<int>()),
        hides_thinking_(body["thinking"]["display"].json() == "omitted"),
        id_("msg_" + job.origin.id) {}

  void add_last_chunks(const Usage& usage, Events& events) override {
    events.push_back({{"type", "message_delta"},
                      {"delta", {{"stop_reason", stop_reason(usage)}, {"stop_sequence", stop_}}},
                      {"usage", anthropic_usage(usage)}});
    events.push_back({{"type", "message_stop"}});
  }

  ReplyCosts costs() const override { return {.per_text_byte = 8, .stream_keeps_all = true}; }

  Json error_chunk(const std::exception& error) override { return body_of(error, "/v1/messages"); }

 private:
  void see(const Delta& delta, const Usage&) override {
    finish_ = delta.finish;
    if (delta.stop) stop_ = *delta.stop;
  }

  void start(const Usage& so_far, Events& events) override {
    events.push_back({{"type", "message_start"}, {"message", message(nullptr, nullptr, so_far)}});
  }

  void open(const Part& block, Events& events) override {
    if (block.kind == Kind::kText) {
      content_.push_back({{"type", "text"}, {"text", ""}});
    } else if (block.kind == Kind::kReasoning) {
      content_.push_back({{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
    } else {
      called_ = true;
      content_.push_back({{"type", "tool_use"},
                          {"id", random_id("toolu_")},
                          {"name", block.name},
                          {"input", Json::object()}});
    }
    events.push_back(
        {{"type", "content_block_start"}, {"index", index()}, {"content_block", content_.back()}});
  }

  void grow(const Part& block, const std::string& text, Events& events) override {
    if (block.kind == Kind::kText) {
      add_delta("text_delta", "text", text, events);
    } else if (block.kind == Kind::kCall) {
      add_delta("input_json_delta", "partial_json", text, events);
    } else if (!hides_thinking_) {
      add_delta("thinking_delta", "thinking", text, events);
    }
  }

  void close(const Part& block, bool, Events& events) override {
    Json& done = content_.back();
    if (block.kind == Kind::kText) {
      done["text"] = block.text;
    } else if (block.kind == Kind::kCall) {
      done["input"] = arguments_of(block.text);
    } else {
      if (!hides_thinking_) done["thinking"] = block.text;
      done["signature"] = kSignature;
      add_delta("signature_delta", "signature", kSignature, events);
    }
    events.push_back({{"type", "content_block_stop"}, {"index", index()}});
  }

  Json answer(const Usage& usage) const override { return message(stop_reason(usage), stop_, usage); }

  std::size_t index() const { return content_.size() - 1; }

  void add_delta(const char* type, const char* key, const std::string& text, Events& events) const {
    events.push_back(
        {{"type", "content_block_delta"}, {"index", index()}, {"delta", {{"type", type}, {key, text}}}});
  }

  const char* stop_reason(const Usage& usage) const {
    if (finish_ == FinishReason::kLength) {
      return usage.completion_tokens < max_tokens_ ? "model_context_window_exceeded" : "max_tokens";
    }
    if (!stop_.is_null()) return "stop_sequence";
    return called_ ? "tool_use" : "end_turn";
  }

  Json message(const Json& stop_reason, const Json& stop, const Usage& usage) const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", author_->model_name},
            {"content", content_},
            {"stop_reason", stop_reason},
            {"stop_sequence", stop},
            {"usage", anthropic_usage(usage)}};
  }

  const Author* author_;
  int max_tokens_;
  bool hides_thinking_;
  std::string id_;
  Json content_ = Json::array();
  bool called_ = false;
  std::optional<FinishReason> finish_;
  Json stop_;
};

}  // namespace

std::unique_ptr<Format> anthropic_format(const Field& body, const Job& job, const Author& author) {
  return std::make_unique<AnthropicFormat>(body, job, author);
}

}  // namespace quire::api
