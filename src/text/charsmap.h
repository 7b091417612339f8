#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

// SentencePiece's compiled normalization rules, applied as tokenizer.json's Precompiled does: to each short
// grapheme, or else to each of its characters. SentencePiece itself takes the longest rule that matches.
//
// Layout: the trie's size in bytes (uint32), the trie (a double array of darts-clone's), and the
// replacements, each of which ends with a zero.
class Charsmap {
 public:
  explicit Charsmap(std::string_view base64);

  std::string normalize(std::string_view text) const;  // Valid UTF-8 stays so.

 private:
  // By the shortest rule that `text` starts with.
  std::optional<std::string_view> replacement(std::string_view text) const;
  void append_grapheme(std::string_view grapheme, std::string& result) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

}  // namespace quire
