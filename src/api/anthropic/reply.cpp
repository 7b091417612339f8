#include "api/anthropic/reply.h"

#include <nlohmann/json.hpp>

#include "api/block_writer.h"
#include "api/errors.h"
#include "api/token_fields.h"
#include "chat/conversation.h"
#include "serving/origin.h"

namespace quire::api::anthropic {
namespace {

using Kind = Part::Kind;

// Some clients drop a thinking block that has no signature. Quire never checks one.
constexpr const char* kSignature = "unsigned";

// Unlike OpenAI's, these input_tokens leave out the cached ones.
Json usage_json(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens}}}};
}

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(ReplyOptions options, ReplyHeader header) : options_(options), header_(std::move(header)) {}

  void add_last_chunks(const Usage& usage, Events& events) override {
    events.push_back({{"type", "message_delta"},
                      {"delta", {{"stop_reason", stop_reason(usage)}, {"stop_sequence", stop_}}},
                      {"usage", usage_json(usage)}});
    events.push_back({{"type", "message_stop"}});
  }

  // Claude Code takes ten minutes of nothing but pings for a stall, so a block that is open grows by nothing.
  void add_keep_alive(Events& events) override {
    if (open_block()) return add_text(open_block()->kind, "", events);
    events.push_back({{"type", "ping"}});
  }

  ReplyCosts costs() const override { return {.per_text_byte = 8, .stream_keeps_all = true}; }

  Json error_chunk(const std::exception& error) override { return body_of(error, "/v1/messages"); }

 private:
  void see(const Delta& delta, const Usage&) override {
    if (delta.first) seed_ = seed_json(delta);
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
                          {"id", serving::random_id("toolu_")},
                          {"name", block.name},
                          {"input", Json::object()}});
    }
    events.push_back(
        {{"type", "content_block_start"}, {"index", index()}, {"content_block", content_.back()}});
  }

  void grow(const Part& block, const std::string& text, Events& events) override {
    if (block.kind != Kind::kReasoning || !options_.hides_thinking) add_text(block.kind, text, events);
  }

  void add_text(Kind kind, const std::string& text, Events& events) const {
    if (kind == Kind::kText) {
      add_delta("text_delta", "text", text, events);
    } else if (kind == Kind::kToolCall) {
      add_delta("input_json_delta", "partial_json", text, events);
    } else {
      add_delta("thinking_delta", "thinking", text, events);
    }
  }

  void close(const Part& block, bool, Events& events) override {
    Json& done = content_.back();
    if (block.kind == Kind::kText) {
      done["text"] = block.text;
    } else if (block.kind == Kind::kToolCall) {
      done["input"] = chat::parse_arguments(block.text);
    } else {
      if (!options_.hides_thinking) done["thinking"] = block.text;
      done["signature"] = kSignature;
      add_delta("signature_delta", "signature", kSignature, events);
    }
    events.push_back({{"type", "content_block_stop"}, {"index", index()}});
  }

  Json answer(const Usage& usage) override { return message(stop_reason(usage), stop_, usage); }

  std::size_t index() const { return content_.size() - 1; }

  void add_delta(const char* type, const char* key, const std::string& text, Events& events) const {
    events.push_back(
        {{"type", "content_block_delta"}, {"index", index()}, {"delta", {{"type", type}, {key, text}}}});
  }

  const char* stop_reason(const Usage& usage) const {
    if (finish_ == FinishReason::kLength) {
      return usage.completion_tokens < options_.max_tokens ? "model_context_window_exceeded" : "max_tokens";
    }
    if (!stop_.is_null()) return "stop_sequence";
    return called_ ? "tool_use" : "end_turn";
  }

  Json message(const Json& stop_reason, const Json& stop, const Usage& usage) const {
    return {{"id", "msg_" + header_.request_id},
            {"type", "message"},
            {"role", "assistant"},
            {"model", header_.model_name},
            {"content", content_},
            {"stop_reason", stop_reason},
            {"stop_sequence", stop},
            {"usage", usage_json(usage)},
            {"seed", seed_}};
  }

  ReplyOptions options_;
  ReplyHeader header_;
  Json content_ = Json::array();
  bool called_ = false;
  std::optional<FinishReason> finish_;
  Json stop_;
  Json seed_;
};

}  // namespace

std::unique_ptr<ReplyWriter> message_writer(ReplyOptions options, ReplyHeader header) {
  return std::make_unique<MessageWriter>(options, std::move(header));
}

}  // namespace quire::api::anthropic
