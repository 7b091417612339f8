#pragma once

#include <string>

#include "text/tokenizer.h"

namespace quire {

// Incremental detokenization of tokens that continue a text. A leading space is kept. Half a
// character is held back until it is whole, and bytes that cannot be UTF-8 become U+FFFD.
class Detokenizer {
 public:
  Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens);

  std::string push(Token token);

  // What was still held back.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  std::string held_bytes_;
};

}  // namespace quire
