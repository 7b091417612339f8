#pragma once

#include <vector>

#include "base/sha256.h"
#include "engine/channel.h"
#include "quire/engine.h"

namespace quire {

inline constexpr int kMaxSamples = 128;   // Request::n.
inline constexpr int kMaxChoices = 4096;  // Prompts times n.

// Throws InvalidRequest unless the request is within its ranges and can finish.
void check_request(const Request& request, const EngineInfo& engine);

// Throws what check_request does for a prompt that fills the context. `count` may be such as "at least 9".
[[noreturn]] void refuse_long_prompt(int context, const std::string& count, const std::string& field);

// An accepted request: what its choices share.
struct Job {
  // Throws as check_request does.
  Job(Request accepted, const EngineInfo& engine, Generation::Channel::Flag cancellations);

  // Choices with the same number get the same Gumbel noise.
  int sample_of(int choice) const { return has_own_seed ? choice % request.n : choice; }

  Request request;  // With a seed.
  bool has_own_seed;
  std::vector<Token> end_tokens;  // Those that end a choice, ascending.
  int vocab_size;
  Digest salt;
  Generation::Channel channel;
};

}  // namespace quire
