#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "base/token.h"
#include "kernels/sampling.h"

namespace quire {

// A request's SamplingParams that act on logits, once they are checked. The defaults change no logit.
struct SamplerParams {
  std::map<Token, float> logit_bias;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  float temperature = 1;
  float min_p = 0;
  int top_k = 0;
  float top_p = 1;
};

// The seed whose first sample has the noise of sample number `sample` of `seed`, and so on for later ones.
std::uint64_t seed_from_sample(std::uint64_t seed, int sample);

// One choice's sampling state: turns its parameters and the tokens so far into a row for the kernels.
class Sampler {
 public:
  // `params` outlives the sampler. `sample` tells apart the choices that share a seed.
  Sampler(const SamplerParams& params, std::span<const Token> prompt, std::uint64_t seed, int sample);

  // The row that samples the token for `position`, with its logit adjustments appended to the step's.
  // `banned` is ascending and has no repeats. `drafts` count as if they had been observed.
  SampleRow prepare(int position, std::span<const Token> banned, std::vector<LogitAdjustment>& adjustments,
                    std::span<const Token> drafts = {}) const;

  // Counts a token of the output.
  void observe(Token token);

 private:
  struct Entry {
    Token token = 0;
    float bias = 0;
    bool in_prompt = false;
    int generated = 0;
  };

  bool penalizes() const;
  Entry& entry_for(Token token);

  const SamplerParams* params_;
  std::uint64_t choice_key_;
  std::vector<Entry> entries_;  // The tokens whose logits may need adjusting, ascending.
};

}  // namespace quire
