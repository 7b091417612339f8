#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace quire {

struct UnigramOptions {
  std::optional<Token> unknown;  // It stands for a run of characters that have no token.
  bool byte_fallback = false;    // Such a run is first spelled in tokens like <0xE2>.
};

// SentencePiece's usual model: a word is cut into the tokens whose scores have the highest sum (Viterbi).
class Unigram {
 public:
  // A buffer that one thread reuses from word to word.
  class Scratch {
    friend Unigram;
    struct Path {
      double score = 0;
      Token last = 0;
      std::uint32_t last_bytes = 0;  // 0 if no path ends here.
    };
    std::vector<Path> best_;  // For each length of the word's start.
  };

  // There is a score, a log probability, for each name.
  Unigram(std::vector<std::string> names, std::vector<double> scores, const UnigramOptions& options);

  // Appends the tokens of `word`, which is valid UTF-8, in linear time.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<Token> unknown() const { return unknown_; }

 private:
  void find_best_paths(std::string_view word, std::vector<Scratch::Path>& best) const;
  void append_unknown_backwards(std::string_view run, std::vector<Token>& tokens) const;

  Vocabulary vocabulary_;
  NameTrie trie_;
  std::vector<double> scores_;
  Token unknown_;
  double unknown_score_;
  bool byte_fallback_;
};

}  // namespace quire
