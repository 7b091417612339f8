#include "api/openai/reply.h"

#include <algorithm>
#include <ctime>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "api/custom_tools.h"
#include "api/errors.h"
#include "api/token_fields.h"
#include "serving/origin.h"

namespace quire::api::openai {
namespace {

// What completions and chat completions share: all but the inside of a choice.
class ChoicesWriter : public ReplyWriter {
 public:
  ChoicesWriter(ReplyOptions options, ReplyHeader header, std::string_view id_prefix, const char* object)
      : options_(std::move(options)),
        header_(std::move(header)),
        id_(std::string(id_prefix) + header_.request_id),
        object_(object) {}

  void add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) final {
    Json& chunk = chunks.emplace_back(envelope());
    add_choice(delta, chunk);
    if (options_.usage_at_end) chunk["usage"] = options_.usage_throughout ? usage_json(so_far) : Json();
  }

  void add_last_chunks(const Usage& usage, std::vector<Json>& chunks) final {
    if (options_.usage_at_end) chunks.push_back(whole({}, usage));
  }

  Json whole(const std::vector<Delta>& choices, const Usage& usage) final {
    Json body = envelope();
    body["usage"] = usage_json(usage);
    for (const Delta& choice : choices) add_choice(choice, body);
    return body;
  }

  bool names_events() const final { return false; }
  Json error_chunk(const std::exception& error) final { return body_of(error); }

 protected:
  const ReplyOptions& options() const { return options_; }
  TokenNames names() const {
    return {header_.tokenizer, options_.names_tokens_by_id.value_or(header_.names_tokens_by_id)};
  }

 private:
  virtual void add_text(const Delta& delta, Json& choice) = 0;
  virtual bool has_one_prompt() const = 0;  // The body then reports it, and not each choice.
  virtual const char* finish_reason(int /*choice*/) const { return "stop"; }
  virtual Json logprobs_json(const std::vector<PlacedToken>& tokens) const = 0;

  Json envelope() const {
    Json body = object_for(9);
    body["id"] = id_;
    body["object"] = object_;
    body["created"] = created_;
    body["model"] = header_.model_name;
    body["system_fingerprint"] = fingerprint();
    body["choices"] = Json::array();
    return body;
  }

  void add_choice(const Delta& delta, Json& body) {
    Json choice = object_for(9);
    choice["index"] = delta.choice;
    add_text(delta, choice);
    choice["logprobs"] = options_.with_logprobs ? logprobs_json(delta.tokens) : Json();
    Json& reason = choice["finish_reason"];
    if (delta.finish)
      reason = delta.finish == FinishReason::kStop ? finish_reason(delta.choice) : name_of(*delta.finish);
    add_seed_and_stop_reason(delta, choice);
    if (options_.with_ids) choice["token_ids"] = delta.ids;
    add_prompt_report(delta.prompt, *header_.tokenizer, has_one_prompt() ? body : choice);
    body["choices"].push_back(std::move(choice));
  }

  ReplyOptions options_;
  ReplyHeader header_;
  std::string id_;
  const char* object_;
  std::time_t created_ = std::time(nullptr);
};

class CompletionWriter final : public ChoicesWriter {
 public:
  CompletionWriter(ReplyOptions options, ReplyHeader header)
      : ChoicesWriter(std::move(options), std::move(header), "cmpl-", "text_completion") {}

  ReplyCosts costs() const override {
    return options().with_prompt_logprobs ? ReplyCosts() : ReplyCosts{.per_logprob = 256};
  }

 private:
  void add_text(const Delta& delta, Json& choice) override { choice["text"] = delta.text; }
  bool has_one_prompt() const override { return false; }

  Json logprobs_json(const std::vector<PlacedToken>& tokens) const override {
    Json lists;
    for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
      lists[name] = Json::array();
    }
    for (const auto& [token, text_offset, scored] : tokens) {
      lists["tokens"].push_back(names()(token.id));
      lists["token_logprobs"].push_back(scored ? logprob_number(token.logprob) : Json());
      lists["top_logprobs"].push_back(scored ? candidates_json(token) : Json());
      lists["text_offset"].push_back(text_offset);
    }
    return lists;
  }

  // The sampled token is always among them. Of two tokens with one text, the likelier stays.
  Json candidates_json(const ScoredToken& token) const {
    Json candidates = object_for(token.top.size() + 1);
    std::unordered_set<std::string> seen;
    const auto add = [&](const Candidate& candidate) {
      const auto [name, is_new] = seen.insert(names()(candidate.id));
      if (is_new)
        candidates.get_ref<Json::object_t&>().emplace_back(*name, logprob_number(candidate.logprob));
    };
    std::ranges::for_each(token.top, add);
    add({token.id, token.logprob});
    return candidates;
  }
};

class ChatWriter final : public ChoicesWriter {
 public:
  ChatWriter(ReplyOptions options, ReplyHeader header, const char* object)
      : ChoicesWriter(std::move(options), std::move(header), "chatcmpl-", object) {}

 private:
  // Of one choice.
  struct Calls {
    int count = 0;
    std::optional<Part> custom;  // Its input is known only once its arguments are whole.
  };

  void add_text(const Delta& delta, Json& choice) override {
    std::string content;
    std::string reasoning;
    Json calls;
    for (const Part& part : delta.parts) {
      if (part.kind == Part::Kind::kText) content += part.text;
      if (part.kind == Part::Kind::kReasoning && options().with_reasoning) reasoning += part.text;
      if (part.kind == Part::Kind::kToolCall) add_call(part, calls_[delta.choice], calls);
    }
    if (delta.finish && calls_.contains(delta.choice)) end_custom_call(calls_[delta.choice], calls);

    Json& message = choice[options().stream ? "delta" : "message"];
    if (!options().stream || delta.first) message["role"] = "assistant";
    message["content"] = content.empty() && !calls.empty() ? Json() : Json(std::move(content));
    if (!options().stream) message["refusal"] = nullptr;
    if (!reasoning.empty()) {
      message["reasoning"] = reasoning;                     // vLLM's name,
      message["reasoning_content"] = std::move(reasoning);  // and DeepSeek's.
    }
    if (!calls.empty()) message["tool_calls"] = std::move(calls);
  }

  void add_call(const Part& part, Calls& so_far, Json& calls) const {
    if (!part.name.empty()) {
      end_custom_call(so_far, calls);
      ++so_far.count;
      if (options().custom_tools.contains(part.name))
        so_far.custom = Part{.kind = part.kind, .name = part.name};
    }
    if (so_far.custom) {
      so_far.custom->text += part.text;
      return;
    }
    Json& call = calls.emplace_back(part.name.empty() ? Json() : new_call("function", part.name));
    call["function"]["arguments"] = part.text;
    if (options().stream) call["index"] = so_far.count - 1;
  }

  void end_custom_call(Calls& so_far, Json& calls) const {
    if (!so_far.custom) return;
    Json& call = calls.emplace_back(new_call("custom", so_far.custom->name));
    call["custom"]["input"] = custom_input(so_far.custom->text);
    if (options().stream) call["index"] = so_far.count - 1;
    so_far.custom.reset();
  }

  static Json new_call(const char* type, const std::string& name) {
    return {{"id", serving::random_id("call_")}, {"type", type}, {type, {{"name", name}}}};
  }

  bool has_one_prompt() const override { return true; }

  const char* finish_reason(int choice) const override {
    return calls_.contains(choice) ? "tool_calls" : "stop";
  }

  Json logprobs_json(const std::vector<PlacedToken>& tokens) const override {
    Json lists = {{"content", Json::array()}, {"refusal", nullptr}};
    for (const PlacedToken& placed : tokens) lists["content"].push_back(logprob_json(names(), placed.token));
    return lists;
  }

  std::map<int, Calls> calls_;  // By choice, if it has made any.
};

}  // namespace

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

std::unique_ptr<ReplyWriter> completion_writer(ReplyOptions options, ReplyHeader header) {
  return std::make_unique<CompletionWriter>(std::move(options), std::move(header));
}

std::unique_ptr<ReplyWriter> chat_writer(ReplyOptions options, ReplyHeader header) {
  const char* object = options.stream ? "chat.completion.chunk" : "chat.completion";
  return std::make_unique<ChatWriter>(std::move(options), std::move(header), object);
}

}  // namespace quire::api::openai
