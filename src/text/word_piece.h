#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace quire {

struct WordPieceOptions {
  std::string unknown;
  std::string continuing_prefix;  // The names of the tokens that go on with a word start with it.
  int max_word_characters = 0;
};

// BERT's model: a word loses the longest token that it starts with, until nothing is left. If that cannot be
// done, or the word is too long, it is one unknown token.
class WordPiece {
 public:
  struct Scratch {};

  WordPiece(std::vector<std::string> names, const WordPieceOptions& options);

  // Appends the tokens of `word`, which is valid UTF-8.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<Token> unknown() const { return unknown_; }

 private:
  bool append_pieces(std::string_view word, std::vector<Token>& tokens) const;

  Vocabulary vocabulary_;
  NameTrie starting_, continuing_;
  Token unknown_;
  int max_word_characters_;
};

}  // namespace quire
