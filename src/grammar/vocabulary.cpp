#include "grammar/vocabulary.h"

#include <algorithm>
#include <numeric>

#include "grammar/json/object_syntax.h"
#include "grammar/json/spelling.h"
#include "grammar/json/text_rule.h"

namespace quire::grammar {
namespace {

// The plain characters that a token starts with, and the bytes that they take.
std::pair<std::u32string, std::size_t> plain_start(std::string_view bytes) {
  std::pair<std::u32string, std::size_t> start;
  Spelling spelling;
  for (std::size_t index = 0; index < bytes.size() && spelling.take(bytes[index]) && !spelling.is_escape();
       ++index) {
    if (!spelling.is_whole()) continue;
    const char32_t character = spelling.character();
    const auto has = [&](CharRange range) { return range.first <= character && character <= range.last; };
    if (std::ranges::none_of(plain_chars(), has)) break;
    start.first += character;
    start.second = index + 1;
  }
  return start;
}

}  // namespace

void TokenTrie::add(Token token, std::u32string_view symbols) {
  std::size_t shared = 0;
  while (shared < std::min(path_.size(), symbols.size()) && nodes_[path_[shared]].symbol == symbols[shared])
    ++shared;
  path_.resize(shared);
  const auto first_token = static_cast<std::uint32_t>(tokens_.size());
  for (const char32_t symbol : symbols.substr(shared)) {
    nodes_.back() = {
        .symbol = symbol, .depth = static_cast<std::uint32_t>(path_.size()), .first_token = first_token};
    path_.push_back(nodes_.size() - 1);
    nodes_.emplace_back();
  }
  for (const std::uint32_t node : path_) nodes_[node].end = nodes_.size() - 1;
  tokens_.push_back(token);
  nodes_.back().first_token = first_token + 1;
  depth_ = std::max(depth_, static_cast<int>(symbols.size()));
}

// UTF-8 sorts as its characters do, so one order serves all the tries.
Vocabulary::Vocabulary(std::vector<std::string> tokens)
    : tokens_(std::move(tokens)),
      plain_by_length_(kMostCountedChars + 1, std::vector<MaskWord>(mask_words(size()))) {
  std::vector<Token> order(tokens_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Token token) { return std::string_view(tokens_[token]); });
  std::u32string symbols;
  for (const Token token : order) {
    const std::string& bytes = tokens_[token];
    if (bytes.empty()) {
      special_.push_back(token);
      continue;
    }
    symbols.clear();
    for (const unsigned char byte : bytes) symbols += byte;
    all_.add(token, symbols);
    const auto [characters, end] = plain_start(bytes);
    if (end < bytes.size() || bytes.find_first_of(kDelimiterStarts) != std::string::npos)
      beyond_bare_.add(token, symbols);
    if (end < bytes.size()) {
      if (symbols[end] >= ' ') beyond_plain_.add(token, symbols);
      continue;
    }
    plain_.add(token, characters);
    if (characters.size() <= kMostCountedChars) {
      allow(token, plain_by_length_[characters.size()]);
    } else {
      long_plain_.emplace_back(characters.size(), token);
    }
  }
  for (int length = 1; length <= kMostCountedChars; ++length) {
    allow_all(plain_by_length_[length - 1], plain_by_length_[length]);
  }
  std::ranges::sort(long_plain_);
}

void Vocabulary::allow_plain(int most_chars, std::span<MaskWord> mask) const {
  allow_all(plain_by_length_[std::min(most_chars, kMostCountedChars)], mask);
  for (const auto& [length, token] : long_plain_) {
    if (length > most_chars) break;
    allow(token, mask);
  }
}

}  // namespace quire::grammar
