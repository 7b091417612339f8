#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "kernels/sampling.h"

namespace quire {

// A request's allowed tokens and bad words, as a mask for each position.
class TokenFilter {
 public:
  // As SamplingParams has them. All tokens are below `vocab_size`, and no word is empty.
  TokenFilter(std::span<const Token> allowed, std::vector<std::vector<Token>> bad_words, int vocab_size);

  // Clears in `mask` the tokens that may not follow `output` and then `drafts`.
  void apply(std::span<const Token> output, std::span<const Token> drafts, std::span<MaskWord> mask) const;

 private:
  std::vector<MaskWord> allowed_;                 // Less the bad words of one token.
  std::vector<std::vector<Token>> longer_words_;  // Ordered by their last token but one.
};

inline void allow(std::span<MaskWord> mask, Token token) { mask[token / kMaskWordTokens] |= mask_bit(token); }
inline void ban(std::span<MaskWord> mask, Token token) { mask[token / kMaskWordTokens] &= ~mask_bit(token); }

// Allows the tokens below `end`, and no others.
void allow_only_below(std::span<MaskWord> mask, Token end);

}  // namespace quire
