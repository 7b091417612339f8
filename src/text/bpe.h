#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace quire {

// Joins the first `left_bytes` of a token's name with the rest.
struct MergeRule {
  std::string name;
  std::size_t left_bytes = 0;
};

struct BpeOptions {
  std::optional<std::string> unknown;  // Without one, a character that has no token is dropped.
  bool fuse_unknown = false;           // One unknown token stands for a run of such characters.
  bool byte_fallback = false;          // Such a character is first spelled in tokens like <0xE2>.
  bool ignore_merges = false;          // A word that is in the vocabulary is taken whole.
};

// Byte-pair encoding: of the neighbouring tokens in a word, the pair with the lowest merge rank is merged,
// leftmost first, until no rule applies.
class Bpe {
 public:
  // Buffers that one thread reuses from word to word.
  class Scratch {
    friend Bpe;
    struct Link {
      int previous, next;
    };
    std::vector<Token> symbols_;
    std::vector<Link> links_;
    std::vector<std::uint64_t> candidates_;  // A heap of rank << 32 | place of the left symbol.
  };

  Bpe(std::vector<std::string> names, const std::vector<MergeRule>& rules, const BpeOptions& options);

  // Appends the tokens of `word`, which is valid UTF-8, in O(n log n).
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<Token> unknown() const { return unknown_; }

 private:
  struct Merge {
    Token left = -1, right = -1, merged = -1;
    std::uint32_t rank = 0;
  };

  std::size_t slot_of(Token left, Token right) const;
  void spell(std::string_view word, std::vector<Token>& symbols) const;
  void merge_run(Token* symbols, int count, Scratch& scratch, std::vector<Token>& tokens) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;  // A table like the vocabulary's.
  std::vector<Token> by_code_point_;
  std::array<Token, 256> by_byte_;
  std::optional<Token> unknown_;
  bool fuse_unknown_;

  // By token: a word with its name is known to encode to it alone. Most words of a text are such, so
  // this is noted when first seen. It changes no result, so threads need no order among them.
  mutable std::vector<std::atomic<bool>> is_whole_word_;

  // Whether any rule joins a name that ends in one byte to a name that starts with another. Where none
  // does, a word falls into runs that merge apart. To Llama 2, a whole text is one word.
  std::bitset<256 * 256> joinable_;
};

}  // namespace quire
