#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"
#include "speculation/hit_rate.h"

namespace quire {

// Guesses that a text goes on as it did the last time that it ended in the same tokens. Each new token
// costs constant time, and scores the guess that was or could have been made for it, so the chance of a
// guess is known without ever checking one with the model.
class NgramProposer {
 public:
  // Indexes `text`. This is the only allocation: from 32 KiB to 1 MiB.
  explicit NgramProposer(std::span<const Token> text);

  // `text` is that of the last call, with any tokens added.
  void extend(std::span<const Token> text);

  // That the first guess is right. 0 if there is none.
  float chance() const;

  // The token `ahead` places after the next. There must be a guess, and `text` is that of the last call.
  Token draft_token(std::span<const Token> text, int ahead) const;

 private:
  void index_end(std::span<const Token> text);
  int kind() const;

  // By the hash of an n-gram, the position after its latest occurrence, or 0. A newer n-gram overwrites an
  // older one in its slot, and a match is checked against the text.
  std::vector<std::int32_t> slots_;
  int length_ = 0;   // Of the text so far.
  int source_ = 0;   // Where the guesses are copied from.
  int matched_ = 0;  // How many tokens before `source_` are known to equal the text's last. 0: no guess.

  // For matches of 2 to 3 tokens, 4 to 7, and more. The shortest must come true before they are tried.
  std::array<HitRate, 3> rates_{HitRate(0.15f), HitRate(0.6f), HitRate(0.85f)};
};

}  // namespace quire
