#include "api/openai_format.h"

#include <fmt/ranges.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "text/detokenizer.h"

namespace quire::api {
namespace {

std::vector<std::uint8_t> byte_values(std::string_view bytes) { return {bytes.begin(), bytes.end()}; }

// A token that is not whole characters is spelled "bytes:\xe2\x82", so that no two of them look alike.
std::string token_text(const Tokenizer& tokenizer, Token token) {
  const std::string_view bytes = tokenizer.bytes_of(token);
  if (Detokenizer(tokenizer, /*skip_special_tokens=*/false).push(token) == bytes) return std::string(bytes);
  return fmt::format("bytes:\\x{:02x}", fmt::join(byte_values(bytes), "\\x"));
}

Json candidate_json(const Tokenizer& tokenizer, const Candidate& candidate) {
  return {{"token", token_text(tokenizer, candidate.id)},
          {"logprob", candidate.logprob},
          {"bytes", byte_values(tokenizer.bytes_of(candidate.id))}};
}

Json openai_usage(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

// What completions and chat completions share: all but the inside of a choice.
class OpenAiFormat : public Format {
 public:
  OpenAiFormat(const Field& body, const Job& job, const Author& author, std::string_view id_prefix,
               const char* object)
      : author_(&author),
        id_(std::string(id_prefix) + job.origin.id),
        object_(object),
        with_logprobs_(job.request.logprobs.has_value()),
        usage_at_end_(body["stream_options"]["include_usage"].value_or(false)),
        usage_throughout_(body["stream_options"]["continuous_usage_stats"].value_or(false) && usage_at_end_) {
  }

  void add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) final {
    Json& chunk = chunks.emplace_back(envelope());
    chunk["choices"].push_back(choice_json(delta));
    if (usage_at_end_) chunk["usage"] = usage_throughout_ ? openai_usage(so_far) : Json();
  }

  void add_last_chunks(const Usage& usage, std::vector<Json>& chunks) final {
    if (usage_at_end_) chunks.push_back(whole({}, usage));
  }

  Json whole(const std::vector<Delta>& choices, const Usage& usage) final {
    Json body = envelope();
    body["usage"] = openai_usage(usage);
    for (const Delta& choice : choices) body["choices"].push_back(choice_json(choice));
    return body;
  }

  bool names_events() const final { return false; }
  Json error_chunk(const std::exception& error) final { return body_of(error); }

 protected:
  const Tokenizer& tokenizer() const { return *author_->tokenizer; }

 private:
  virtual void add_text(const Delta& delta, Json& choice) = 0;
  virtual const char* stop_reason(int /*choice*/) const { return "stop"; }
  virtual Json logprobs_json(const std::vector<PlacedToken>& tokens) const = 0;

  // An ordered object copies its members whenever it grows, so room is made first.
  static Json object_for(std::size_t members) {
    Json object = Json::object();
    object.get_ref<Json::object_t&>().reserve(members);
    return object;
  }

  Json envelope() const {
    Json body = object_for(7);
    body["id"] = id_;
    body["object"] = object_;
    body["created"] = created_;
    body["model"] = author_->model_name;
    body["system_fingerprint"] = author_->fingerprint;
    body["choices"] = Json::array();
    return body;
  }

  Json choice_json(const Delta& delta) {
    Json choice = object_for(4);
    choice["index"] = delta.choice;
    add_text(delta, choice);
    choice["logprobs"] = with_logprobs_ ? logprobs_json(delta.tokens) : Json();
    Json& reason = choice["finish_reason"];
    if (delta.finish) reason = delta.finish == FinishReason::kStop ? stop_reason(delta.choice) : "length";
    return choice;
  }

  const Author* author_;
  std::string id_;
  const char* object_;
  std::time_t created_ = std::time(nullptr);
  bool with_logprobs_;
  bool usage_at_end_;
  bool usage_throughout_;
};

class CompletionFormat final : public OpenAiFormat {
 public:
  CompletionFormat(const Field& body, const Job& job, const Author& author)
      : OpenAiFormat(body, job, author, "cmpl-", "text_completion") {}

  ReplyCosts costs() const override { return {.per_logprob = 256}; }

 private:
  void add_text(const Delta& delta, Json& choice) override { choice["text"] = delta.text; }

  Json logprobs_json(const std::vector<PlacedToken>& tokens) const override {
    Json lists;
    for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
      lists[name] = Json::array();
    }
    for (const auto& [token, text_offset, scored] : tokens) {
      lists["tokens"].push_back(token_text(tokenizer(), token.id));
      lists["token_logprobs"].push_back(scored ? Json(token.logprob) : Json());
      lists["top_logprobs"].push_back(scored ? candidates_json(token) : Json());
      lists["text_offset"].push_back(text_offset);
    }
    return lists;
  }

  // The token taken is always among them. Of two tokens with one text, the likelier stays.
  Json candidates_json(const ScoredToken& token) const {
    Json candidates;
    for (const Candidate& top : token.top) candidates.emplace(token_text(tokenizer(), top.id), top.logprob);
    candidates.emplace(token_text(tokenizer(), token.id), token.logprob);
    return candidates;
  }
};

class ChatFormat final : public OpenAiFormat {
 public:
  ChatFormat(const Field& body, const Job& job, const Author& author)
      : OpenAiFormat(body, job, author, "chatcmpl-",
                     job.stream ? "chat.completion.chunk" : "chat.completion"),
        stream_(job.stream),
        with_reasoning_(body["include_reasoning"].value_or(true)) {}

 private:
  void add_text(const Delta& delta, Json& choice) override {
    std::string content;
    std::string reasoning;
    Json calls;
    for (const Part& part : delta.parts) {
      if (part.kind == Part::Kind::kText) content += part.text;
      if (part.kind == Part::Kind::kReasoning && with_reasoning_) reasoning += part.text;
      if (part.kind == Part::Kind::kCall) calls.push_back(call_json(part, calls_[delta.choice]));
    }

    Json& message = choice[stream_ ? "delta" : "message"];
    if (!stream_ || delta.first) message["role"] = "assistant";
    message["content"] = content.empty() && !calls.empty() ? Json() : Json(std::move(content));
    if (!stream_) message["refusal"] = nullptr;
    if (!reasoning.empty()) {
      message["reasoning"] = reasoning;                     // vLLM's name,
      message["reasoning_content"] = std::move(reasoning);  // and DeepSeek's.
    }
    if (!calls.empty()) message["tool_calls"] = std::move(calls);
  }

  Json call_json(const Part& part, int& calls_so_far) const {
    Json call;
    if (!part.name.empty()) {
      ++calls_so_far;
      call = {{"id", random_id("call_")}, {"type", "function"}, {"function", {{"name", part.name}}}};
    }
    call["function"]["arguments"] = part.text;
    if (stream_) call["index"] = calls_so_far - 1;
    return call;
  }

  const char* stop_reason(int choice) const override {
    return calls_.contains(choice) ? "tool_calls" : "stop";
  }

  Json logprobs_json(const std::vector<PlacedToken>& tokens) const override {
    Json lists = {{"content", Json::array()}, {"refusal", nullptr}};
    for (const PlacedToken& placed : tokens)
      lists["content"].push_back(logprob_json(tokenizer(), placed.token));
    return lists;
  }

  bool stream_;
  bool with_reasoning_;
  std::map<int, int> calls_;  // How many each choice has made, if any.
};

}  // namespace

Json logprob_json(const Tokenizer& tokenizer, const ScoredToken& token) {
  Json entry = candidate_json(tokenizer, {token.id, token.logprob});
  Json& top = entry["top_logprobs"] = Json::array();
  for (const Candidate& candidate : token.top) top.push_back(candidate_json(tokenizer, candidate));
  return entry;
}

std::unique_ptr<Format> completion_format(const Field& body, const Job& job, const Author& author) {
  return std::make_unique<CompletionFormat>(body, job, author);
}

std::unique_ptr<Format> chat_completion_format(const Field& body, const Job& job, const Author& author) {
  return std::make_unique<ChatFormat>(body, job, author);
}

}  // namespace quire::api
