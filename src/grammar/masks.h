// Finds the tokens that may follow a place, by walking the vocabulary's tries.
//
// Two kinds of place allow most of a vocabulary, which takes a millisecond to walk, and so have their masks
// kept. Outside JSON, a mask follows from the chart's set. In a JSON string, the plain tokens' part follows
// from the cursors alone.
#pragma once

#include <map>
#include <tuple>

#include "grammar/parser.h"

namespace quire::grammar {

class Masks {
 public:
  // All three outlive it.
  Masks(const Vocabulary& vocabulary, Parser& parser, Budget& budget)
      : vocabulary_(&vocabulary), parser_(&parser), budget_(&budget) {}

  // `is_final` says that the place will never be rewound.
  void fill(const Place& place, bool is_final, std::span<MaskWord> mask);

 private:
  using Key = std::tuple<const void*, int, int>;

  void fill_in_strings(const Place& place, bool is_final, const TokenTrie& beyond, std::span<MaskWord> mask);
  void allow_readings(const Place& place, bool is_final, std::span<MaskWord> mask);
  // Walks the trie from `place`, and leaves the recognizer as it was. `enter` may call extend_path().
  template <typename Enter, typename Visit>
  void walk(const Place& place, const TokenTrie& trie, const Enter& enter, const Visit& visit);
  Place extend_path(int depth, char32_t byte);

  void allow_by_walk(const Place& place, const TokenTrie& trie, std::span<MaskWord> mask);
  void forbid_repeats(const Place& place, std::span<MaskWord> mask);
  void allow_special(const Place& place, std::span<MaskWord> mask);
  void allow_plain(const Cursor& cursor, int length, std::span<MaskWord> mask);
  void walk_plain(const Cursor& cursor, int length);
  void keep(const Key& key, std::span<const MaskWord> mask);

  const Vocabulary* vocabulary_;
  Parser* parser_;
  Budget* budget_;
  std::map<Key, std::vector<MaskWord>> kept_;

  // The last mask in a string that further plain characters did not change.
  std::pair<const Frame*, const Cursor*> steady_place_;
  std::vector<MaskWord> steady_mask_;

  // Scratch.
  std::vector<std::pair<Place, JsonRecognizer::Mark>> path_;
  std::vector<int> states_;
  std::vector<Token> tokens_;
  std::vector<MaskWord> reading_mask_;
};

}  // namespace quire::grammar
