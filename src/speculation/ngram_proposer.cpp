#include "speculation/ngram_proposer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/sampling.h"

namespace quire {
namespace {

// The short n-gram finds a copy soon after its start, and the long one tells its sources apart.
constexpr int kShortNgram = 2;
constexpr int kLongNgram = 4;
constexpr int kLongestMatch = 16;  // A source that has matched this far is kept until it fails.

// Half of the slots stay empty until the output is this long. Later the oldest n-grams are slowly lost.
constexpr std::size_t kUsualOutputTokens = 1024;
constexpr std::size_t kSlotsPerToken = 4;
constexpr std::size_t kMaxSlots = 1 << 18;

int match_length(std::span<const Token> text, int source) {
  const int most = std::min(source, kLongestMatch);
  int length = 0;
  while (length < most && text[source - 1 - length] == text[text.size() - 1 - length]) ++length;
  return length;
}

}  // namespace

NgramProposer::NgramProposer(std::span<const Token> text)
    : slots_(std::min(std::bit_ceil(kSlotsPerToken * (text.size() + kUsualOutputTokens)), kMaxSlots)) {
  while (length_ < std::ssize(text)) {
    matched_ = 0;
    index_end(text.first(++length_));
  }
}

void NgramProposer::extend(std::span<const Token> text) {
  while (length_ < std::ssize(text)) {
    if (matched_ > 0) {
      const bool hit = text[source_++] == text[length_];
      rates_[match_class()].record(hit);
      matched_ = hit ? matched_ + 1 : 0;
    }
    index_end(text.first(++length_));
  }
}

float NgramProposer::chance() const { return matched_ > 0 ? rates_[match_class()].chance() : 0; }

// A copy that reaches the text's end continues with its own draft tokens.
Token NgramProposer::draft_token(std::span<const Token> text, int ahead) const {
  return text[source_ + ahead % (length_ - source_)];
}

// Enters the n-grams that end `text`, and takes an earlier occurrence as the source if it matches further.
void NgramProposer::index_end(std::span<const Token> text) {
  std::uint64_t hash = 0;
  for (int n = 1; n <= std::min(kLongNgram, length_); ++n) {
    hash = mix_bits(hash + text[length_ - n] + 1);
    if (n != kShortNgram && n != kLongNgram) continue;
    const int earlier = std::exchange(slots_[hash & (slots_.size() - 1)], length_);
    if (earlier == length_) continue;  // Both n-grams fell into one slot.
    if (const int matched = match_length(text, earlier); matched >= n && matched > matched_) {
      source_ = earlier;
      matched_ = matched;
    }
  }
}

int NgramProposer::match_class() const { return (matched_ >= kLongNgram) + (matched_ >= 2 * kLongNgram); }

}  // namespace quire
