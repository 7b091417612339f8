// What BERT does to a text before WordPiece. All text is valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace quire {

struct BertNormalizer {
  bool cleans;      // Drops control characters, and makes all white space plain.
  bool spaces_cjk;  // So that each ideograph is a word.
  bool strips_accents;
  bool lowercases;

  std::string operator()(std::string text) const;
};

// Character by character, so that a final sigma is no case of its own.
std::string lowercase(std::string text);

// Drops combining marks of every kind. It decomposes nothing.
std::string strip_marks(std::string text);

// Unicode's punctuation, and all ASCII symbols.
bool is_punctuation(char32_t code);

}  // namespace quire
