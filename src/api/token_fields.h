// The parts of a reply that tell of tokens, which OpenAI's formats and vLLM's token format write alike.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "api/reply_writer.h"

namespace quire::api {

// How logprobs spell a token: as its text, or as "token_id:42".
struct TokenNames {
  const Tokenizer* tokenizer = nullptr;
  bool by_id = false;

  std::string operator()(Token token) const;
};

// An ordered object copies its members whenever it grows, so room is made first.
Json object_for(std::size_t members);

// JSON has no minus infinity. OpenAI and vLLM write -9999 for it.
Json logprob_number(float logprob);

// {"token", "logprob", "bytes", "top_logprobs"}
Json logprob_json(const TokenNames& names, const ScoredToken& token);

// A token and then its top logprobs, each with its rank, and none twice.
struct RankedToken {
  Token id = 0;
  float logprob = 0;
  int rank = 0;
};
std::vector<RankedToken> ranked_tokens(const ScoredToken& token);

// Adds "prompt_token_ids" and "prompt_logprobs", if the report has them.
void add_prompt_report(const serving::PromptReport& report, const Tokenizer& tokenizer, Json& object);

// Adds "seed" to a choice that starts, and "stop_reason" to one that finishes.
void add_seed_and_stop_reason(const Delta& delta, Json& choice);

Json seed_json(const Delta& first);

}  // namespace quire::api
