#pragma once

#include <string>

#include "engine/output_constraints.h"
#include "quire/engine.h"

namespace quire {

inline constexpr int kMaxSamples = 128;   // Request::n.
inline constexpr int kMaxChoices = 4096;  // Prompts times n.

// Throws InvalidRequest unless the request is within its ranges and can finish.
void check_request(const Request& request, const OutputConstraints& constraints, const EngineInfo& engine);

// The part of check_request that covers the sampling parameters.
void check_sampling(const SamplingParams& params, int vocab_size);

// Throws what check_request does for a prompt that fills the context. `count` may be such as "at least 9".
[[noreturn]] void refuse_long_prompt(int context, const std::string& count, const std::string& field);

}  // namespace quire
