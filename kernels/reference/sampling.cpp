#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/reference/reference.h"

namespace quire::reference {
namespace {

std::vector<int> likeliest_first(std::span<const float> logits) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int token) { return std::pair(-logits[token], token); });
  return order;
}

int draw(const Floats& logits, const SampleRow& row) {
  std::vector<int> kept = likeliest_first(logits);
  const int best = kept.front();
  if (row.temperature == 0) return best;
  const auto scaled = [&](int token) { return (double{logits[token]} - logits[best]) / row.temperature; };
  const auto keep_down_to = [&](int last) {
    std::erase_if(kept, [&](int token) { return logits[token] < logits[last]; });
  };

  std::erase_if(kept, [&](int token) { return std::exp(scaled(token)) < row.min_p; });
  if (row.top_k > 0 && row.top_k < std::ssize(kept)) keep_down_to(kept[row.top_k - 1]);
  if (row.top_p < 1) {
    double total = 0;
    for (const int token : kept) total += std::exp(scaled(token));
    double mass = 0;
    keep_down_to(*std::ranges::find_if(
        kept, [&](int token) { return (mass += std::exp(scaled(token))) >= row.top_p * total; }));
  }
  return std::ranges::max(kept, {}, [&](int token) {
    return scaled(token) - std::log(-std::log1p(-double{uniform_noise(row.noise_key, token)}));
  });
}

}  // namespace

SampleResult sample(std::span<const float> logits, const SampleRow& row,
                    std::span<const LogitAdjustment> adjustments, std::span<const MaskWord> masks) {
  if (!std::isfinite(logits[0])) return {.token = SampleResult::kBroken};
  SampleResult result{.token = row.given_token};
  if (row.given_token == SampleRow::kDraw) {
    Floats adjusted(logits.begin(), logits.end());
    for (const LogitAdjustment& adjustment : adjustments.subspan(row.first_adjustment, row.adjustments)) {
      adjusted[adjustment.token] = adjustment.apply(adjusted[adjustment.token]);
    }
    for (int token = 0; token < std::ssize(logits) && row.mask != SampleRow::kNoMask; ++token) {
      if (!allows(&masks[row.mask * mask_words(logits.size())], token)) adjusted[token] = -INFINITY;
    }
    adjusted.resize(std::min<std::size_t>(adjusted.size(), row.drawable_tokens));
    result.token = draw(adjusted, row);
  }
  if (row.top_logprobs == SampleRow::kNoLogprobs) return result;

  const std::vector<int> order = likeliest_first(logits);
  const double largest = logits[order.front()];
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const auto logprob = [&](int token) { return static_cast<float>(logits[token] - largest - std::log(sum)); };
  result.logprob = logprob(result.token);
  for (int rank = 0; rank < row.top_logprobs; ++rank) {
    result.top_tokens[rank] = order[rank];
    result.top_logprobs[rank] = logprob(order[rank]);
  }
  return result;
}

}  // namespace quire::reference
