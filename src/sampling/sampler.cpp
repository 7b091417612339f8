#include "sampling/sampler.h"

#include <algorithm>
#include <limits>

namespace quire {
namespace {

constexpr float kBan = -std::numeric_limits<float>::infinity();

// Every bit of the result depends on every bit of both, so neighbouring seeds, choices and positions
// get unrelated Gumbel noise.
std::uint64_t combine(std::uint64_t key, std::uint64_t value) { return mix_bits(mix_bits(key) + value + 1); }

// The inverse of mix_bits. Each factor is the inverse of one of its own, modulo 2^64.
std::uint64_t unmix_bits(std::uint64_t x) {
  x = (x ^ (x >> 31) ^ (x >> 62)) * 0x319642B2D24D8EC3;
  x = (x ^ (x >> 27) ^ (x >> 54)) * 0x96DE1B173F119089;
  return x ^ (x >> 30) ^ (x >> 60);
}

}  // namespace

std::uint64_t seed_from_sample(std::uint64_t seed, int sample) { return unmix_bits(mix_bits(seed) + sample); }

Sampler::Sampler(const SamplerParams& params, std::span<const Token> prompt, std::uint64_t seed, int sample)
    : params_(&params), choice_key_(combine(seed, sample)) {
  if (params.repetition_penalty != 1) {
    std::vector<Token> ascending(prompt.begin(), prompt.end());
    std::ranges::sort(ascending);
    for (const Token token : ascending) entry_for(token).in_prompt = true;
  }
  for (const auto& [token, bias] : params.logit_bias) entry_for(token).bias = bias;
}

SampleRow Sampler::prepare(int position, std::span<const Token> banned,
                           std::vector<LogitAdjustment>& adjustments, std::span<const Token> drafts) const {
  if (!penalizes()) drafts = {};
  const auto adjust = [&](const Entry& entry) {
    if (std::ranges::binary_search(banned, entry.token)) return;
    const int generated = entry.generated + static_cast<int>(std::ranges::count(drafts, entry.token));
    adjustments.push_back({.token = entry.token,
                           .bias = entry.bias,
                           .repetition = entry.in_prompt || generated > 0 ? params_->repetition_penalty : 1,
                           .penalty = params_->frequency_penalty * static_cast<float>(generated) +
                                      (generated > 0 ? params_->presence_penalty : 0)});
  };
  const int first = static_cast<int>(adjustments.size());
  for (const Token token : banned) adjustments.push_back({.token = token, .bias = kBan});
  for (const Entry& entry : entries_) adjust(entry);
  for (const Token& token : drafts) {
    const bool is_first = &*std::ranges::find(drafts, token) == &token;
    if (is_first && !std::ranges::binary_search(entries_, token, {}, &Entry::token)) adjust({.token = token});
  }
  const bool is_greedy = params_->top_p == 0;  // The kernels' filter would keep nothing.
  return {.first_adjustment = first,
          .adjustments = static_cast<int>(adjustments.size()) - first,
          .temperature = is_greedy ? 0 : params_->temperature,
          .min_p = params_->min_p,
          .top_k = std::max(params_->top_k, 0),
          .top_p = is_greedy ? 1 : params_->top_p,
          .noise_key = combine(choice_key_, position)};
}

void Sampler::observe(Token token) {
  if (penalizes()) ++entry_for(token).generated;
}

bool Sampler::penalizes() const {
  return params_->repetition_penalty != 1 || params_->frequency_penalty != 0 ||
         params_->presence_penalty != 0;
}

Sampler::Entry& Sampler::entry_for(Token token) {
  const auto place = std::ranges::lower_bound(entries_, token, {}, &Entry::token);
  return place != entries_.end() && place->token == token ? *place
                                                          : *entries_.insert(place, {.token = token});
}

}  // namespace quire
