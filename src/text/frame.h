#pragma once

#include <vector>

#include "base/token.h"

namespace quire {

// The special tokens that go around a text, or a pair of texts.
struct Frame {
  struct Part {
    enum Kind { kFirstText, kSecondText, kToken } kind;
    int type = 0;  // The token type.
    Token token = 0;
  };

  std::vector<Token> before, after;
  std::vector<Part> pair;    // If empty, each text is framed as one alone is, and the second has type 1.
  bool gives_types = false;  // Whether transformers passes the types to the model.
};

inline Frame bert_frame(Token cls, Token sep) {
  using enum Frame::Part::Kind;
  return {
      {cls}, {sep}, {{kToken, 0, cls}, {kFirstText}, {kToken, 0, sep}, {kSecondText, 1}, {kToken, 1, sep}}};
}

inline Frame roberta_frame(Token cls, Token sep) {
  using enum Frame::Part::Kind;
  const Frame::Part separator{kToken, 0, sep};
  return {{cls}, {sep}, {{kToken, 0, cls}, {kFirstText}, separator, separator, {kSecondText}, separator}};
}

}  // namespace quire
