#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/sampling.h"
#include "quire/engine.h"

namespace quire {

// Each throws InvalidRequest for a value outside its range.
void check_sampling(const SamplingParams& params, int vocab_size);
void check_token(Token token, int vocab_size, const char* field);

// One choice's sampling state: turns its parameters and the tokens so far into a row for the kernels.
class Sampler {
 public:
  // `params` has a seed, and outlives the sampler. `sample` tells apart the choices that share it.
  Sampler(const SamplingParams& params, std::span<const Token> prompt, int sample);

  // The row that draws the token for `position`, with its adjustments appended to the step's.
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

  const SamplingParams* params_;
  std::uint64_t choice_key_;
  std::vector<Entry> entries_;  // The tokens whose logits may need adjusting, ascending.
};

}  // namespace quire
