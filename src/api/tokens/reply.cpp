#include "api/tokens/reply.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "api/errors.h"
#include "api/openai/reply.h"
#include "api/token_fields.h"

namespace quire::api::tokens {
namespace {

// Since 0.32, vLLM writes "token_id" and "rank". Before that it wrote "token", which prime-rl reads.
Json ranked_json(const RankedToken& token) {
  Json entry = object_for(5);
  entry["token_id"] = token.id;
  entry["token"] = TokenNames{.by_id = true}(token.id);
  entry["logprob"] = logprob_number(token.logprob);
  entry["rank"] = token.rank;
  return entry;
}

Json scored_json(const ScoredToken& token) {
  const std::vector<RankedToken> tokens = ranked_tokens(token);
  Json entry = ranked_json(tokens.front());
  Json& top = entry["top_logprobs"];
  for (const RankedToken& candidate : tokens) top.push_back(ranked_json(candidate));
  return entry;
}

class TokensWriter final : public ReplyWriter {
 public:
  TokensWriter(ReplyOptions options, ReplyHeader header)
      : options_(std::move(options)),
        header_(std::move(header)),
        id_("generate-tokens-" + (options_.request_id.empty() ? header_.request_id : options_.request_id)) {}

  void add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) override {
    Json& chunk = chunks.emplace_back(envelope());
    add_choice(delta, chunk);
    if (options_.usage_throughout) chunk["usage"] = openai::usage_json(so_far);
  }

  void add_last_chunks(const Usage& usage, std::vector<Json>& chunks) override {
    if (options_.usage_at_end) chunks.push_back(whole({}, usage));
  }

  Json whole(const std::vector<Delta>& choices, const Usage& usage) override {
    Json body = envelope();
    body["usage"] = openai::usage_json(usage);
    for (const Delta& choice : choices) add_choice(choice, body);
    return body;
  }

  // A token stands among its own top logprobs too.
  ReplyCosts costs() const override { return {.per_logprob = 1024}; }

  bool names_events() const override { return false; }
  Json error_chunk(const std::exception& error) override { return body_of(error); }

 private:
  Json envelope() const {
    Json body = object_for(9);
    body["request_id"] = id_;
    body["created"] = created_;
    body["model"] = header_.model_name;
    body["system_fingerprint"] = fingerprint();
    body["output_mode"] = options_.with_text ? "text" : "tokens";
    body["choices"] = Json::array();
    body["usage"] = nullptr;
    return body;
  }

  void add_choice(const Delta& delta, Json& body) const {
    Json choice = object_for(7);
    choice["index"] = delta.choice;
    choice["token_ids"] = delta.ids;
    if (options_.with_text) choice["text"] = delta.text;
    choice["logprobs"] = options_.with_logprobs ? logprobs_json(delta.tokens) : Json();
    Json& reason = choice["finish_reason"];
    if (delta.finish) reason = name_of(*delta.finish);
    add_seed_and_stop_reason(delta, choice);
    add_prompt_report(delta.prompt, *header_.tokenizer, body);
    body["choices"].push_back(std::move(choice));
  }

  Json logprobs_json(const std::vector<PlacedToken>& tokens) const {
    const TokenNames names{header_.tokenizer, header_.names_tokens_by_id};
    Json lists;
    Json& content = lists["content"] = Json::array();
    for (const PlacedToken& placed : tokens)
      content.push_back(options_.with_text ? logprob_json(names, placed.token) : scored_json(placed.token));
    return lists;
  }

  ReplyOptions options_;
  ReplyHeader header_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
};

}  // namespace

std::unique_ptr<ReplyWriter> tokens_writer(ReplyOptions options, ReplyHeader header) {
  return std::make_unique<TokensWriter>(std::move(options), std::move(header));
}

}  // namespace quire::api::tokens
