#include "api/responses/reply.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "api/block_writer.h"
#include "api/custom_tools.h"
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

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(ReplyOptions options, ReplyHeader header)
      : options_(std::move(options)), header_(std::move(header)) {}

  // A client whose user has stopped a stream goes on to refer to the item that it had begun to show.
  ~ResponseWriter() override {
    if (!open_block() || !options_.keeping) return;
    try {
      Events dropped;
      close(*open_block(), /*cut_off=*/true, dropped);
    } catch (const std::exception& error) {
      spdlog::error("An item of request {} was not stored: {}", header_.request_id, error.what());
    }
  }

  // Codex does not count a comment, and strict clients know no event for this, so it is one that adds
  // nothing.
  void add_keep_alive(Events& events) override {
    if (start_once({}, events)) return;
    if (open_block() && !item_is("tool_search_call")) return add_delta(*open_block(), "", events);
    Json so_far = response("in_progress");
    if (open_block()) so_far["output"].push_back(item_);
    events.push_back(event("in_progress", {{"response", std::move(so_far)}}));
  }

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
    item_ = block.kind == Kind::kToolCall ? empty_call(block.name) : empty_item(block.kind);
    item_["status"] = "in_progress";
    logprobs_ = Json::array();
    events.push_back(event("output_item.added", {{"output_index", output_.size()}, {"item", item_}}));
    if (block.kind == Kind::kToolCall) return;
    events.push_back(item_event(block, "content_part.added", {{"part", content_part(block)}}));
  }

  // What the other calls hold is known only once their arguments are whole.
  void grow(const Part& block, const std::string& text, Events& events) override {
    if (block.kind != Kind::kToolCall || item_is("function_call")) add_delta(block, text, events);
  }

  void add_delta(const Part& block, const std::string& text, Events& events) {
    Json fields = {{"delta", text}};
    if (block.kind == Kind::kText) fields["logprobs"] = new_logprobs();
    events.push_back(item_event(block, event_stem() + ".delta", fields));
  }

  void close(const Part& block, bool cut_off, Events& events) override {
    block.kind == Kind::kToolCall ? close_call(block, events) : close_text(block, events);
    item_["status"] = cut_off ? "incomplete" : "completed";
    if (options_.keeping) store_item(*options_.keeping);
    events.push_back(event("output_item.done", {{"output_index", output_.size()}, {"item", item_}}));
    output_.push_back(std::move(item_));
  }

  void close_text(const Part& block, Events& events) {
    Json fields = {{"text", block.text}};
    if (block.kind == Kind::kText) {
      if (next_token_ < std::ssize(tokens_)) add_delta(block, "", events);  // Such as EOS.
      fields["logprobs"] = logprobs_;
    }
    item_["content"].push_back(content_part(block));
    logprobs_.clear();
    events.push_back(item_event(block, event_stem() + ".done", fields));
    events.push_back(item_event(block, "content_part.done", {{"part", item_["content"][0]}}));
  }

  void close_call(const Part& block, Events& events) {
    if (item_is("tool_search_call")) {
      item_["arguments"] = chat::parse_arguments(block.text);
    } else if (item_is("custom_tool_call")) {
      const std::string input = custom_input(block.text);
      item_["input"] = input;
      add_delta(block, input, events);
      events.push_back(item_event(block, event_stem() + ".done", {{"input", input}}));
    } else {
      item_["arguments"] = block.text;
      events.push_back(
          item_event(block, event_stem() + ".done", {{"name", item_["name"]}, {"arguments", block.text}}));
    }
  }

  // It is kept to be read back into a prompt, which has no use for logprobs.
  void store_item(Keeping& keeping) const {
    Json item = item_;
    if (item_is("message")) item["content"][0].erase("logprobs");
    std::string json = to_text(item);
    keeping.conversation.append(keeping.conversation.empty() ? "" : ",").append(json);
    keeping.store->put(keeping.tenant, item_["id"], {.json = std::move(json)});
  }

  void store_response(const Json& body, Keeping& keeping) const {
    serving::Stored stored{.json = to_text(body), .conversation = std::move(keeping.conversation)};
    for (const Json& item : output_) stored.item_ids.push_back(item["id"]);
    keeping.store->put(keeping.tenant, body["id"], std::move(stored));
  }

  Json answer(const Usage& usage) override {
    Json body = response(status());
    body["usage"] = usage_json(usage);
    if (cut_off_) {
      body["incomplete_details"] = {{"reason", "max_output_tokens"}};
    } else {
      body["completed_at"] = std::time(nullptr);
    }
    if (options_.keeping) store_response(body, *options_.keeping);
    return body;
  }

  bool item_is(const char* type) const { return item_["type"] == type; }

  // Of the events that carry the open item's text.
  std::string event_stem() const {
    if (item_is("message")) return "output_text";
    if (item_is("reasoning")) return "reasoning_text";
    return item_is("function_call") ? "function_call_arguments" : "custom_tool_call_input";
  }

  const char* status() const { return cut_off_ ? "incomplete" : "completed"; }

  Json response(const char* status) const {
    Json body = {{"id", std::string(kResponseIdPrefix) + header_.request_id},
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

  static Json empty_item(Kind kind) {
    const Json none = Json::array();
    if (kind == Kind::kText) {
      return {
          {"type", "message"}, {"id", serving::random_id("msg_")}, {"role", "assistant"}, {"content", none}};
    }
    return {{"type", "reasoning"}, {"id", serving::random_id("rs_")}, {"summary", none}, {"content", none}};
  }

  Json empty_call(const std::string& name) const {
    const auto found = options_.tools.find(name);
    const ToolIdentity tool = found == options_.tools.end() ? ToolIdentity{.name = name} : found->second;
    const auto call_of = [](const char* type, const char* id_prefix, const Json& fields) {
      Json call = {
          {"type", type}, {"id", serving::random_id(id_prefix)}, {"call_id", serving::random_id("call_")}};
      call.update(fields);
      return call;
    };
    if (tool.kind == ToolIdentity::Kind::kSearch)
      return call_of("tool_search_call", "tsc_", {{"execution", "client"}, {"arguments", Json::object()}});
    Json call = tool.kind == ToolIdentity::Kind::kCustom
                    ? call_of("custom_tool_call", "ctc_", {{"name", tool.name}, {"input", ""}})
                    : call_of("function_call", "fc_", {{"name", tool.name}, {"arguments", ""}});
    if (!tool.space.empty()) call["namespace"] = tool.space;
    return call;
  }

  Json content_part(const Part& block) const {
    Json part = {{"type", event_stem()}, {"text", block.text}};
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
