// What every implementation of sampling is given and returns. The twin is reference::sample.
//
// A row's logits go through these stages. Ties are kept together, so no stage needs a sort.
//   1. logprobs     log-softmax of the logits as they came
//   2. adjustments  see LogitAdjustment; tokens outside the mask, or from `drawable_tokens` on, are banned
//   3. temperature  0 takes the largest logit (the lowest id among equals) and ends here
//   4. min_p        keeps tokens at least min_p times as likely as the likeliest
//   5. top_k        keeps tokens with fewer than top_k logits above theirs
//   6. top_p        keeps tokens with less than top_p of the kept probability above theirs
//   7. draw         the largest (logit - largest logit) / temperature + Gumbel noise among those kept
// With `is_processed`, the logprobs are instead those that stage 7 draws from, and minus infinity for a token
// that is banned or not kept. At temperature 0 they are the log-softmax of what stage 2 leaves. They do not
// depend on whether the token is drawn or given.
// A NaN or an overflow in the model spreads to all logits, so a row whose first logit is not finite gives
// SampleResult::kBroken. Any other gives a token of the vocabulary, whatever its logits hold.
#pragma once

#include <cstdint>
#include <vector>

namespace quire {

inline constexpr int kMaxTopLogprobs = 1024;

// x = logit + bias;  x = x > 0 ? x / repetition : x * repetition;  logit = x - penalty.
// A row lists a token at most once. A bias of minus infinity bans it.
struct LogitAdjustment {
  std::int32_t token = 0;
  float bias = 0;
  float repetition = 1;
  float penalty = 0;

  constexpr float apply(float logit) const {
    const float biased = logit + bias;
    return (biased > 0 ? biased / repetition : biased * repetition) - penalty;
  }
};

// A mask has a bit for each token of the vocabulary, lowest first, which is set if the token may be drawn.
using MaskWord = std::uint32_t;
inline constexpr int kMaskWordTokens = 32;

constexpr int mask_words(int vocab_size) { return (vocab_size + kMaskWordTokens - 1) / kMaskWordTokens; }
constexpr MaskWord mask_bit(int token) { return MaskWord{1} << token % kMaskWordTokens; }
constexpr bool allows(const MaskWord* mask, int token) {
  return mask[token / kMaskWordTokens] & mask_bit(token);
}

struct SampleRow {
  static constexpr std::int32_t kDraw = -1;
  static constexpr std::int32_t kNoLogprobs = -1;
  static constexpr std::int32_t kAllTokens = INT32_MAX;
  static constexpr std::int32_t kNoMask = -1;

  std::int32_t given_token = kDraw;  // A prompt token or a forced one to score, in place of a draw.
  std::int32_t top_logprobs = kNoLogprobs;
  std::int32_t first_adjustment = 0;  // Into the step's array of adjustments.
  std::int32_t adjustments = 0;
  std::int32_t drawable_tokens = kAllTokens;  // At least 1. A vocabulary may be padded beyond its tokenizer.
  std::int32_t mask = kNoMask;                // Which of the step's masks, which lie end to end.
  float temperature = 0;
  float min_p = 0;
  std::int32_t top_k = 0;  // 0 keeps all.
  float top_p = 1;
  std::uint64_t noise_key = 0;  // A hash of the seed, the choice and the position.
  bool is_processed = false;
};

// Without logprobs only `token` is set. Tokens rank by their logits, adjusted if the row is processed, and
// then lowest id first.
struct SampleResult {
  static constexpr std::int32_t kBroken = -1;

  std::int32_t token = 0;
  float logprob = 0;
  std::int64_t rank = 0;  // The likeliest token's is 1.
  std::vector<std::int32_t> top_tokens;
  std::vector<float> top_logprobs;
};

// The mixing step of SplitMix64.
constexpr std::uint64_t mix_bits(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// A token's uniform number u, strictly between 0 and 1. Its Gumbel noise is -log(-log1p(-u)): a small
// u wins, and floats are dense near 0, so even very unlikely tokens get their right odds.
constexpr float uniform_noise(std::uint64_t key, std::int32_t token) {
  const std::uint64_t x = mix_bits(key + 0x9E3779B97F4A7C15 * static_cast<std::uint64_t>(token + 1));
  const float u = (static_cast<float>(static_cast<std::uint32_t>(x >> 32)) + 0.5f) * 0x1p-32f;
  return u < 1 ? u : 1 - 0x1p-24f;
}

}  // namespace quire
