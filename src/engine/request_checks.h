#pragma once

#include <string>

#include "engine/output_constraints.h"
#include "quire/engine.h"

namespace quire {

inline constexpr int kMaxSamples = 128;   // Request::n.
inline constexpr int kMaxChoices = 4096;  // Prompts times n.

// What a front end's caller has called these fields of a Request, for the refusals.
struct FieldNames {
  std::string prompt = "prompt";
  std::string max_tokens = "max_tokens";
  std::string min_tokens = "min_tokens";
  std::string logprobs = "logprobs";
  std::string repetition_penalty = "repetition_penalty";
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
