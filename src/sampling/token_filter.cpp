#include "sampling/token_filter.h"

#include <algorithm>
#include <functional>

namespace quire {
namespace {

Token last_but_one(const std::vector<Token>& word) { return word[word.size() - 2]; }

// Whether `output` and then `drafts` end with `start`.
bool end_with(std::span<const Token> output, std::span<const Token> drafts, std::span<const Token> start) {
  const std::size_t in_drafts = std::min(start.size(), drafts.size());
  const std::size_t in_output = start.size() - in_drafts;
  return in_output <= output.size() && std::ranges::equal(start.last(in_drafts), drafts.last(in_drafts)) &&
         std::ranges::equal(start.first(in_output), output.last(in_output));
}

}  // namespace

TokenFilter::TokenFilter(std::span<const Token> allowed, std::vector<std::vector<Token>> bad_words,
                         int vocab_size)
    : allowed_(mask_words(vocab_size)) {
  if (allowed.empty()) allow_only_below(allowed_, vocab_size);
  for (const Token token : allowed) allow(allowed_, token);
  for (std::vector<Token>& word : bad_words) {
    if (word.size() == 1) {
      ban(allowed_, word.front());
    } else {
      longer_words_.push_back(std::move(word));
    }
  }
  std::ranges::sort(longer_words_, {}, last_but_one);
}

void TokenFilter::apply(std::span<const Token> output, std::span<const Token> drafts,
                        std::span<MaskWord> mask) const {
  std::ranges::transform(mask, allowed_, mask.begin(), std::bit_and());
  if (output.empty() && drafts.empty()) return;
  const Token last = drafts.empty() ? output.back() : drafts.back();
  for (const std::vector<Token>& word : std::ranges::equal_range(longer_words_, last, {}, last_but_one)) {
    if (end_with(output, drafts, std::span(word).first(word.size() - 1))) ban(mask, word.back());
  }
}

void allow_only_below(std::span<MaskWord> mask, Token end) {
  const int whole = end / kMaskWordTokens;
  std::ranges::fill(mask.first(whole), ~MaskWord{0});
  std::ranges::fill(mask.subspan(whole), 0);
  if (whole < std::ssize(mask)) mask[whole] = mask_bit(end) - 1;
}

}  // namespace quire
