#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"
#include "speculation/hit_rate.h"

namespace quire {

// N-gram speculation: finds the latest earlier occurrence of the text's last tokens, and proposes what
// followed it as draft tokens. Each new token costs constant time, and scores the draft token that was or
// could have been proposed for it, so the acceptance rate is known without ever verifying a draft with the
// model.
class NgramProposer {
 public:
  // Indexes `text`. This is the only allocation: from 32 KiB to 1 MiB.
  explicit NgramProposer(std::span<const Token> text);

  // `text` is that of the last call, with any tokens added.
  void extend(std::span<const Token> text);

  // The probability that the first draft token is accepted. 0 if there is none.
  float chance() const;

  // The draft token `ahead` positions after the next. chance() must be above 0, and `text` is that of the
  // last call.
  Token draft_token(std::span<const Token> text, int ahead) const;

 private:
  void index_end(std::span<const Token> text);
  int match_class() const;

  // By the hash of an n-gram, the position after its latest occurrence, or 0. A newer n-gram overwrites an
  // older one in its slot, and a match is checked against the text.
  std::vector<std::int32_t> slots_;
  int length_ = 0;   // Of the text so far.
  int source_ = 0;   // Where the draft tokens are copied from.
  int matched_ = 0;  // How many tokens before `source_` are known to equal the text's last. 0: no draft.

  // By match_class(): 2 to 3 tokens, 4 to 7, and more. The shortest must prove themselves before they draft.
  std::array<HitRate, 3> rates_{HitRate(0.15f), HitRate(0.6f), HitRate(0.85f)};
};

}  // namespace quire
