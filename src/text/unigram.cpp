#include "text/unigram.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "text/encode_watch.h"
#include "text/utf8.h"

namespace quire {
namespace {

constexpr double kUnknownPenalty = 10;  // SentencePiece's, below the lowest score.

}  // namespace

Unigram::Unigram(std::vector<std::string> names, std::vector<double> scores, const UnigramOptions& options)
    : vocabulary_(std::move(names)),
      trie_(vocabulary_),
      scores_(std::move(scores)),
      unknown_(options.unknown.value_or(-1)),
      byte_fallback_(options.byte_fallback) {
  if (scores_.size() != vocabulary_.names().size()) fail("Unigram's vocab must be a list of [token, score]");
  if (unknown_ < 0 || unknown_ >= std::ssize(scores_)) fail("Unigram's unk_id must be the id of a token");
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
}

void Unigram::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  EncodeWatch::announce(word.size(), sizeof(Scratch::Path) * word.size());
  std::vector<Scratch::Path>& best = scratch.best_;
  find_best_paths(word, best);
  const std::ptrdiff_t first = std::ssize(tokens);
  for (std::size_t end = word.size(); end > 0;) {
    std::size_t start = end - best[end].last_bytes;
    if (best[end].last == unknown_) {
      while (start > 0 && best[start].last == unknown_) start -= best[start].last_bytes;
      append_unknown_backwards(word.substr(start, end - start), tokens);
    } else {
      tokens.push_back(best[end].last);
    }
    end = start;
  }
  std::reverse(tokens.begin() + first, tokens.end());
}

void Unigram::find_best_paths(std::string_view word, std::vector<Scratch::Path>& best) const {
  best.assign(word.size() + 1, {});
  for_each_character(word, [&](std::string_view character) {
    EncodeWatch::announce(1);
    const std::size_t start = character.data() - word.data();
    // Of equal sums, the one with the longer last token stays.
    const auto offer = [&](Token token, std::size_t bytes, double score) {
      Scratch::Path& path = best[start + bytes];
      const double sum = best[start].score + score;
      if (path.last_bytes == 0 || sum > path.score) path = {sum, token, static_cast<std::uint32_t>(bytes)};
    };
    bool has_token = false;
    trie_.for_each_prefix_of(word.substr(start), [&](Token token, std::size_t bytes) {
      offer(token, bytes, scores_[token]);
      has_token |= bytes == character.size();
    });
    if (!has_token) offer(unknown_, character.size(), unknown_score_);
  });
}

void Unigram::append_unknown_backwards(std::string_view run, std::vector<Token>& tokens) const {
  const std::size_t before = tokens.size();
  if (byte_fallback_ && run != vocabulary_.names()[unknown_]) {
    for (const unsigned char byte : std::views::reverse(run)) {
      const auto id = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
      if (id) tokens.push_back(*id);
    }
  }
  if (tokens.size() == before + run.size()) return;
  tokens.resize(before);
  tokens.push_back(unknown_);
}

}  // namespace quire
