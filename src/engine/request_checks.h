#pragma once

#include <string>

#include "engine/output_constraints.h"
#include "quire/engine.h"

namespace quire {

inline constexpr int kMaxSamples = 128;   // Request::n.
inline constexpr int kMaxChoices = 4096;  // Prompts times n.
inline constexpr std::size_t kMaxBadWordTokens = 1 << 16;
// Replies tell the seeds that were drawn, and JavaScript's numbers hold no larger ones exactly.
inline constexpr std::uint64_t kDrawnSeeds = std::uint64_t{1} << 53;

// How many top logprobs go with each token of the prompt, if it is scored.
inline int top_logprobs_of_prompt(const Request& request) {
  return request.prompt_top_logprobs.value_or(request.logprobs.value_or(0));
}

// The most tokens that a choice may have, if the request says.
std::optional<int> output_limit(const Request& request);

// What a front end's caller has called these fields of a Request, for the refusals.
struct FieldNames {
  std::string prompt = "prompt";
  std::string max_tokens = "max_tokens";
  std::string min_tokens = "min_tokens";
  std::string logprobs = "logprobs";
  std::string repetition_penalty = "repetition_penalty";
  std::string prompt_top_logprobs = "prompt_top_logprobs";
  std::string bad_words = "bad_words_token_ids";
};

// Throws InvalidRequest unless the request is within its ranges and can finish.
void check_request(const Request& request, const OutputConstraints& constraints, const EngineInfo& engine,
                   const FieldNames& names = {});

// Throws InvalidRequest unless the model can take the request. `field` is the caller's name for the inputs.
void check_pooling_request(const PoolingRequest& request, const EngineInfo& engine,
                           const std::string& field = "inputs");

// For anything that the context has no room for. `detail` is the message's second sentence.
[[noreturn]] void refuse_length(const std::string& field, int context, const std::string& detail);

// The part of check_request that covers the sampling parameters.
void check_sampling(const SamplingParams& params, int vocab_size, const FieldNames& names = {});

// Throws what check_request does for a prompt that fills the context. `count` may be such as "at least 9".
[[noreturn]] void refuse_long_prompt(int context, const std::string& count, const std::string& field);

}  // namespace quire
