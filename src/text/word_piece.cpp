#include "text/word_piece.h"

#include <algorithm>
#include <utility>

#include "text/encode_watch.h"
#include "text/utf8.h"

namespace quire {

WordPiece::WordPiece(std::vector<std::string> names, const WordPieceOptions& options)
    : vocabulary_(std::move(names)),
      starting_(vocabulary_),
      continuing_(vocabulary_, options.continuing_prefix),
      unknown_(vocabulary_.require(options.unknown, "unk_token")),
      max_word_characters_(options.max_word_characters) {}

void WordPiece::encode(std::string_view word, Scratch&, std::vector<Token>& tokens) const {
  EncodeWatch::announce(word.size());
  const std::size_t before = tokens.size();
  const bool fits = std::ssize(word) <= max_word_characters_ ||
                    std::ssize(word) - std::ranges::count_if(word, is_continuation) <= max_word_characters_;
  if (fits && append_pieces(word, tokens)) return;
  tokens.resize(before);
  tokens.push_back(unknown_);
}

bool WordPiece::append_pieces(std::string_view word, std::vector<Token>& tokens) const {
  for (const NameTrie* trie = &starting_; !word.empty(); trie = &continuing_) {
    Token longest = 0;
    std::size_t longest_bytes = 0;
    trie->for_each_prefix_of(word, [&](Token token, std::size_t bytes) {
      longest = token;
      longest_bytes = bytes;
    });
    if (longest_bytes == 0) return false;
    tokens.push_back(longest);
    word.remove_prefix(longest_bytes);
  }
  return true;
}

}  // namespace quire
