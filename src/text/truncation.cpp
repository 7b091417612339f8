#include "text/truncation.h"

#include <algorithm>

#include "text/encode_watch.h"
#include "text/utf8.h"

namespace quire {
namespace {

// So many tokens next to a cut are not trusted. WordPiece's longest word has 100.
constexpr std::size_t kTokensNearCut = 256;

// About `bytes` of a longer text's start or end. It is cut before a space if one is near, since how a run of
// digits or letters is grouped may depend on where it starts.
std::string_view end_of_text(std::string_view text, std::size_t bytes, bool is_last) {
  std::size_t cut = is_last ? text.size() - bytes : bytes;
  if (const std::size_t space = text.substr(cut, bytes / 2).find(' '); space != std::string_view::npos) {
    cut += space;
  }
  while (cut < text.size() && is_continuation(text[cut])) ++cut;
  return is_last ? text.substr(cut) : text.substr(0, cut);
}

}  // namespace

TextEnds::TextEnds(std::span<const std::string_view> texts, const Encode& encode, std::size_t most,
                   bool keeps_last)
    : keeps_last_(keeps_last) {
  for (const std::string_view text : texts) ends_.push_back(read(text, encode, most));
  // The longer of two gets the odd token, so they are read until it is known which that is.
  while (ends_.size() == 2) {
    const std::size_t shorter = ends_[0].tokens.size() > ends_[1].tokens.size() ? 1 : 0;
    if (ends_[shorter].is_whole) break;
    ends_[shorter] = read(texts[shorter], encode, 2 * ends_[shorter].tokens.size());
  }
}

TextEnds::End TextEnds::read(std::string_view text, const Encode& encode, std::size_t most) const {
  constexpr std::size_t kUsualBytesPerToken = 5;
  std::size_t bytes = std::max(kShortTextBytes, kUsualBytesPerToken * std::min(most, text.size()));
  for (; bytes < text.size(); bytes *= 2) {
    EncodeWatch::announce(
        bytes);  // White space alone would never reach a tokenizer's model, which does this too.
    std::vector<Token> tokens = encode(end_of_text(text, bytes, keeps_last_));
    if (tokens.size() <= kTokensNearCut || tokens.size() - kTokensNearCut <= most) continue;
    const auto untrusted = keeps_last_ ? tokens.begin() : tokens.end() - kTokensNearCut;
    tokens.erase(untrusted, untrusted + kTokensNearCut);
    return {std::move(tokens)};
  }
  return {encode(text), /*is_whole=*/true};
}

std::size_t TextEnds::tokens() const {
  std::size_t count = 0;
  for (const End& end : ends_) count += end.tokens.size();
  return count;
}

bool TextEnds::is_whole() const { return std::ranges::all_of(ends_, &End::is_whole); }

std::vector<TextEnds::Kept> TextEnds::keep(std::size_t room) const {
  std::vector<Kept> kept(ends_.size());
  const auto take = [&](std::size_t index, std::size_t most) {
    const std::span<const Token> all = ends_[index].tokens;
    const std::size_t count = std::min(all.size(), most);
    kept[index] = {keeps_last_ ? all.last(count) : all.first(count),
                   ends_[index].is_whole && count == all.size()};
    return count;
  };
  if (ends_.size() == 1) {
    take(0, room);
  } else {
    const std::size_t shorter = ends_[0].tokens.size() > ends_[1].tokens.size() ? 1 : 0;
    take(1 - shorter, room - take(shorter, room / 2));
  }
  return kept;
}

}  // namespace quire
