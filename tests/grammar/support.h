// Grammars over a vocabulary whose first 256 tokens are the bytes.
#pragma once

#include <string>
#include <vector>

#include "grammar/compile.h"
#include "grammar/matcher.h"

namespace quire::grammar {

inline std::shared_ptr<const Vocabulary> bytes_and(const std::vector<std::string>& more = {}) {
  std::vector<std::string> tokens;
  tokens.reserve(256 + more.size());
  for (int byte = 0; byte < 256; ++byte) tokens.emplace_back(1, static_cast<char>(byte));
  tokens.insert(tokens.end(), more.begin(), more.end());
  return std::make_shared<const Vocabulary>(std::move(tokens));
}

inline const std::shared_ptr<const Vocabulary>& bytes_alone() {
  static const auto vocabulary = bytes_and();
  return vocabulary;
}

inline std::shared_ptr<const Grammar> grammar_of(
    Source::Notation notation, std::string text,
    const std::shared_ptr<const Vocabulary>& vocabulary = bytes_alone()) {
  Constraint constraint;
  constraint.start = constraint.add({notation, std::move(text), "field"});
  return compile(constraint, vocabulary);
}

inline std::vector<Token> byte_tokens(std::string_view text) {
  std::vector<Token> tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

inline GrammarMatcher::Progress progress_after(const Grammar& grammar, std::string_view text) {
  return GrammarMatcher(grammar).follow(byte_tokens(text));
}

inline bool takes(const Grammar& grammar, std::string_view text) {
  return progress_after(grammar, text) == GrammarMatcher::Progress::kComplete;
}

}  // namespace quire::grammar
