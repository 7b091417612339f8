#include "kernels/cpu/sampling.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/cpu/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sampling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

// Followed by minus infinity up to a multiple of kLanes.
using Logits = std::span<const float>;

int padded_size(Logits logits) { return round_up(static_cast<int>(logits.size()), kLanes); }

int likeliest(Logits logits) {
  const Floats largest = splat(largest_of(logits.data(), padded_size(logits)));
  for (int i = 0; i < padded_size(logits); i += kLanes) {
    const auto lane = hn::FindFirstTrue(kFloats, hn::Eq(load(&logits[i]), largest));
    if (lane >= 0 && i + lane < std::ssize(logits)) return i + static_cast<int>(lane);
  }
  return 0;
}

// The `count` likeliest tokens, likeliest first. Few vectors hold a logit that beats the heap's worst.
void find_best(Logits logits, int count, std::vector<int>& best) {
  const auto likelier = [&](int a, int b) {
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
  };
  best.clear();
  for (int token = 0; token < count; ++token) best.push_back(token);
  std::ranges::make_heap(best, likelier);
  for (int token = count; token < std::ssize(logits); ++token) {
    const float worst = logits[best.front()];
    if (token % kLanes == 0 && hn::AllFalse(kFloats, hn::Gt(load(&logits[token]), splat(worst)))) {
      token += kLanes - 1;
    } else if (logits[token] > worst) {
      std::ranges::pop_heap(best, likelier);
      best.back() = token;
      std::ranges::push_heap(best, likelier);
    }
  }
  std::ranges::sort_heap(best, likelier);
}

// weights = exp((logits - largest) / temperature), or 0 if that is below `least_weight` or the logit is
// below `least_logit`. Returns their sum.
float weigh(Logits logits, float largest, float temperature, float least_logit, float least_weight,
            float* weights) {
  Floats sum = hn::Zero(kFloats);
  for (int i = 0; i < padded_size(logits); i += kLanes) {
    const Floats logit = load(&logits[i]);
    const Floats scaled = hn::Div(hn::Sub(logit, splat(largest)), splat(temperature));
    const Floats weight = exp2_nonpositive(hn::Mul(scaled, splat(std::numbers::log2e_v<float>)));
    const auto kept = hn::And(hn::Ge(logit, splat(least_logit)), hn::Ge(weight, splat(least_weight)));
    store(hn::IfThenElseZero(kept, weight), weights + i);
    sum = hn::Add(sum, load(weights + i));
  }
  return hn::ReduceSum(kFloats, sum);
}

// Zeroes the weight of each token whose logit is not above `floor`, and returns the sum of the rest.
float keep_above(Logits logits, float floor, float* weights) {
  Floats sum = hn::Zero(kFloats);
  for (int i = 0; i < padded_size(logits); i += kLanes) {
    store(hn::IfThenElseZero(hn::Gt(load(&logits[i]), splat(floor)), load(weights + i)), weights + i);
    sum = hn::Add(sum, load(weights + i));
  }
  return hn::ReduceSum(kFloats, sum);
}

// Gumbel-max as a race: each token takes -log1p(-u) / weight to finish, and the first one wins.
int race(std::span<const float> weights, std::uint64_t noise_key, int favourite) {
  int winner = favourite;
  float best_time = -std::log1p(-uniform_noise(noise_key, favourite));  // Its weight is 1.
  for (int token = 0; token < std::ssize(weights); ++token) {
    if (weights[token] == 0) continue;
    const float u = uniform_noise(noise_key, token);
    if (u >= best_time * weights[token]) continue;  // As -log1p(-u) > u, few tokens need the logarithm.
    const float time = -std::log1p(-u) / weights[token];
    if (time < best_time) {
      best_time = time;
      winner = token;
    }
  }
  return winner;
}

float least_of_top_k(Logits logits, int top_k, std::vector<int>& best) {
  if (top_k == 0 || top_k >= std::ssize(logits)) return -kInfinity;
  find_best(logits, top_k, best);
  return logits[best.back()];
}

int draw(Logits logits, const SampleRow& row, SampleScratch& scratch) {
  const int favourite = likeliest(logits);
  if (row.temperature == 0) return favourite;
  const float least_logit = least_of_top_k(logits, row.top_k, scratch.best);
  const std::span weights(scratch.weights.data(), logits.size());
  const float total =
      weigh(logits, logits[favourite], row.temperature, least_logit, row.min_p, weights.data());
  // No sort for top_p: a winner outside the nucleus rules out all below it, and the rest race again.
  while (true) {
    const int winner = race(weights, row.noise_key, favourite);
    if (row.top_p == 1 || winner == favourite) return winner;
    if (keep_above(logits, logits[winner], weights.data()) < row.top_p * total) return winner;
  }
}

// The tokens that have a weight, as a logit parts them.
struct Split {
  float weight_above = 0;
  float least_above = 0;
  float largest_of_rest = 0;
};

// It adds in the order of keep_above(), so the two agree on which tokens are in the nucleus.
Split split_at(Logits logits, float floor, const float* weights) {
  Floats sum = hn::Zero(kFloats);
  Floats least = splat(kInfinity);
  Floats largest = splat(-kInfinity);
  for (int i = 0; i < padded_size(logits); i += kLanes) {
    const Floats logit = load(&logits[i]);
    const Floats weight = load(weights + i);
    const auto counts = hn::Gt(weight, hn::Zero(kFloats));
    const auto is_above = hn::Gt(logit, splat(floor));
    sum = hn::Add(sum, hn::IfThenElseZero(is_above, weight));
    least = hn::Min(least, hn::IfThenElse(hn::And(is_above, counts), logit, splat(kInfinity)));
    largest = hn::Max(largest, hn::IfThenElse(hn::AndNot(is_above, counts), logit, splat(-kInfinity)));
  }
  return {hn::ReduceSum(kFloats, sum), hn::ReduceMin(kFloats, least), hn::ReduceMax(kFloats, largest)};
}

// The least logit with less than `nucleus_weight` above it. The bisection's bounds are always logits.
float least_of_nucleus(Logits logits, float largest, float nucleus_weight, const float* weights) {
  float low = split_at(logits, -kInfinity, weights).least_above;
  float high = largest;
  while (low < high) {
    const float middle = std::midpoint(low, high);
    const Split split = split_at(logits, middle < high ? middle : low, weights);
    if (split.weight_above < nucleus_weight) {
      high = split.largest_of_rest;
    } else {
      low = split.least_above;
    }
  }
  return high;
}

int rank_of(Logits logits, int token) {
  const float own = logits[token];
  const int whole = token / kLanes * kLanes;
  std::size_t ahead = std::count(logits.begin() + whole, logits.begin() + token, own);
  for (int i = 0; i < whole; i += kLanes)
    ahead += hn::CountTrue(kFloats, hn::Ge(load(&logits[i]), splat(own)));
  for (int i = whole; i < padded_size(logits); i += kLanes)
    ahead += hn::CountTrue(kFloats, hn::Gt(load(&logits[i]), splat(own)));
  return static_cast<int>(ahead) + 1;
}

// After the temperature, which is not 0, and the filters of `filters`.
void report_logprobs(Logits logits, const SampleRow& filters, int top_count, SampleScratch& scratch,
                     SampleResult& result) {
  float* const weights = scratch.weights.data();
  const float largest = largest_of(logits.data(), padded_size(logits));
  float least_logit = least_of_top_k(logits, filters.top_k, scratch.best);
  float total = weigh(logits, largest, filters.temperature, least_logit, filters.min_p, weights);
  if (filters.top_p < 1) {
    least_logit = least_of_nucleus(logits, largest, filters.top_p * total, weights);
    total = keep_above(logits, std::nextafter(least_logit, -kInfinity), weights);
  }
  const float log_total = std::log(total);
  const auto logprob = [&](int token) {
    if (logits[token] < least_logit || weights[token] < filters.min_p) return -kInfinity;
    return (logits[token] - largest) / filters.temperature - log_total;
  };
  result.logprob = logprob(result.token);
  result.rank = rank_of(logits, result.token);
  if (top_count == 0) return;
  find_best(logits, top_count, scratch.best);
  result.top_tokens = scratch.best;
  result.top_logprobs.resize(top_count);
  std::ranges::transform(scratch.best, result.top_logprobs.begin(), logprob);
}

void ban_outside(const MaskWord* mask, int tokens, float* logits) {
  static_assert(kMaskWordTokens % kLanes == 0);
  for (int i = 0; i < tokens; i += kLanes) {
    const std::uint64_t bits = mask[i / kMaskWordTokens] >> i % kMaskWordTokens;  // Highway may read 8 bytes.
    const auto allowed = hn::LoadMaskBits(kFloats, reinterpret_cast<const std::uint8_t*>(&bits));
    store(hn::IfThenElse(allowed, load(logits + i), splat(-kInfinity)), logits + i);
  }
}

// Stage 2. It works on a copy, if there is anything to do.
Logits adjust(Logits logits, const SampleRow& row, std::span<const LogitAdjustment> adjustments,
              std::span<const MaskWord> masks, float* copy) {
  const int drawable = std::min(row.drawable_tokens, static_cast<int>(logits.size()));
  if (row.adjustments == 0 && row.mask == SampleRow::kNoMask && drawable == std::ssize(logits)) return logits;
  std::ranges::copy(logits, copy);
  for (const LogitAdjustment& adjustment : adjustments.subspan(row.first_adjustment, row.adjustments)) {
    copy[adjustment.token] = adjustment.apply(logits[adjustment.token]);
  }
  if (row.mask != SampleRow::kNoMask) {
    const std::size_t words = mask_words(static_cast<int>(logits.size()));
    ban_outside(&masks[row.mask * words], drawable, copy);
  }
  std::fill(copy + drawable, copy + padded_size(logits), -kInfinity);
  return {copy, logits.size()};
}

SampleResult sample_row(std::span<float> logits, const SampleRow& row,
                        std::span<const LogitAdjustment> adjustments, std::span<const MaskWord> masks,
                        SampleScratch& scratch) {
  if (!std::isfinite(logits[0])) return {.token = SampleResult::kBroken};
  std::fill(logits.data() + logits.size(), logits.data() + padded_size(logits), -kInfinity);
  const bool draws = row.given_token == SampleRow::kDraw;
  const Logits adjusted =
      draws || row.is_processed ? adjust(logits, row, adjustments, masks, scratch.adjusted.data()) : logits;
  SampleResult result{.token = draws ? draw(adjusted, row, scratch) : row.given_token};
  if (row.top_logprobs == SampleRow::kNoLogprobs) return result;
  const SampleRow filters = row.is_processed && row.temperature > 0 ? row : SampleRow{.temperature = 1};
  report_logprobs(row.is_processed ? adjusted : logits, filters, row.top_logprobs, scratch, result);
  return result;
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(sample_row);

SampleScratch::SampleScratch(int vocab_size)
    : adjusted(row_stride(vocab_size)), weights(row_stride(vocab_size)) {
  best.reserve(vocab_size);
}

SampleResult sample(std::span<float> logits, const SampleRow& row,
                    std::span<const LogitAdjustment> adjustments, std::span<const MaskWord> masks,
                    SampleScratch& scratch) {
  return HWY_DYNAMIC_DISPATCH(sample_row)(logits, row, adjustments, masks, scratch);
}

}  // namespace quire::cpu
#endif
