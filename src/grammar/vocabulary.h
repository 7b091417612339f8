// A model's tokens as tries, so that a mask tries each shared prefix once.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "kernels/sampling.h"

namespace quire::grammar {

// The nodes are in depth-first order, without the root.
class TokenTrie {
 public:
  // Tokens must come in the order of their symbols.
  void add(Token token, std::u32string_view symbols);

  int depth() const { return depth_; }

  // Calls enter(depth, symbol) for each node whose parent it has accepted, where a first symbol is at depth
  // 0. Calls allow(token) for the tokens of each node that it accepts.
  template <typename Enter, typename Allow>
  void walk(const Enter& enter, const Allow& allow) const {
    for (std::uint32_t index = 0; index + 1 < nodes_.size();) {
      const Node& node = nodes_[index];
      if (!enter(static_cast<int>(node.depth), node.symbol)) {
        index = node.end;
        continue;
      }
      ++index;
      for (std::uint32_t token = node.first_token; token < nodes_[index].first_token; ++token)
        allow(tokens_[token]);
    }
  }

 private:
  struct Node {
    char32_t symbol = 0;
    std::uint32_t depth = 0;
    std::uint32_t end = 0;  // Of its subtree.
    std::uint32_t first_token = 0;
  };

  std::vector<Node> nodes_{1};  // The last only ends the tokens of the one before.
  std::vector<Token> tokens_;
  std::vector<std::uint32_t> path_;  // To the last token.
  int depth_ = 0;
};

// It never changes, so any number of threads may share one.
class Vocabulary {
 public:
  // Masks by length go up to so many characters. Longer tokens are few.
  static constexpr int kMostCountedChars = 32;

  // The bytes of each id. A token without any is special: a grammar can ask for it, and free text allows it.
  explicit Vocabulary(std::vector<std::string> tokens);

  int size() const { return static_cast<int>(tokens_.size()); }
  const std::string& bytes_of(Token token) const { return tokens_[token]; }
  std::span<const Token> special_tokens() const { return special_; }

  // By bytes, all tokens that have any.
  const TokenTrie& all() const { return all_; }

  // These two are all that can begin at a character's start in a JSON string. The first has, by characters,
  // the tokens of nothing but plain_chars(). The second has, by bytes, those that leave them.
  const TokenTrie& plain() const { return plain_; }
  const TokenTrie& beyond_plain() const { return beyond_plain_; }

  // By bytes, the tokens that may do more in a respelled name or string than add plain characters to it.
  const TokenTrie& beyond_bare() const { return beyond_bare_; }

  // Adds the plain tokens of at most so many characters to the mask.
  void allow_plain(int most_chars, std::span<MaskWord> mask) const;

 private:
  std::vector<std::string> tokens_;
  std::vector<Token> special_;
  TokenTrie all_;
  TokenTrie plain_;
  TokenTrie beyond_plain_;
  TokenTrie beyond_bare_;
  std::vector<std::vector<MaskWord>> plain_by_length_;  // Up to each length.
  std::vector<std::pair<int, Token>> long_plain_;       // With their lengths, ascending.
};

inline void allow(Token token, std::span<MaskWord> mask) { mask[token / kMaskWordTokens] |= mask_bit(token); }

inline void allow_all(std::span<const MaskWord> tokens, std::span<MaskWord> mask) {
  for (std::size_t word = 0; word < tokens.size(); ++word) mask[word] |= tokens[word];
}

}  // namespace quire::grammar
