// Fits one text or two into a number of tokens, without tokenizing much more of them than stays.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace quire {

// A text of up to this size is always tokenized whole.
inline constexpr std::size_t kShortTextBytes = 1 << 15;

// The tokens at that end of each text which truncation keeps.
class TextEnds {
 public:
  using Encode = std::function<std::vector<Token>(std::string_view)>;

  // Reads each text whole, or else to beyond `most` tokens.
  TextEnds(std::span<const std::string_view> texts, const Encode& encode, std::size_t most, bool keeps_last);

  std::size_t tokens() const;  // Those that were read.
  bool is_whole() const;       // Whether those are all.

  struct Kept {
    std::span<const Token> tokens;
    bool is_whole;
  };

  // What stays of each text in `room` tokens, which is at most `most`. The longer text loses tokens first, as
  // in transformers' longest_first.
  std::vector<Kept> keep(std::size_t room) const;

 private:
  struct End {
    std::vector<Token> tokens;
    bool is_whole = false;
  };

  End read(std::string_view text, const Encode& encode, std::size_t most) const;

  bool keeps_last_;
  std::vector<End> ends_;
};

}  // namespace quire
