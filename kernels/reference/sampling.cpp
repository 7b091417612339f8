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

// The tokens that stages 4 to 6 keep.
std::vector<int> filter(const Floats& logits, const SampleRow& row) {
  std::vector<int> kept = likeliest_first(logits);
  const int best = kept.front();
  if (row.temperature == 0) return kept;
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
  return kept;
}

int draw(const Floats& logits, const SampleRow& row) {
  const std::vector<int> kept = filter(logits, row);
  if (row.temperature == 0) return kept.front();
  return std::ranges::max(kept, {}, [&](int token) {
    return (double{logits[token]} - logits[kept.front()]) / row.temperature -
           std::log(-std::log1p(-double{uniform_noise(row.noise_key, token)}));
  });
}

void report_logprobs(const Floats& logits, const SampleRow& row, SampleResult& result) {
  const std::vector<int> kept = filter(logits, row);
  const double temperature = row.temperature == 0 ? 1 : row.temperature;
  const auto scaled = [&](int token) { return (double{logits[token]} - logits[kept.front()]) / temperature; };
  double sum = 0;
  for (const int token : kept) sum += std::exp(scaled(token));
  Floats logprobs(logits.size(), -INFINITY);
  for (const int token : kept) logprobs[token] = static_cast<float>(scaled(token) - std::log(sum));

  const std::vector<int> order = likeliest_first(logits);
  result.logprob = logprobs[result.token];
  result.rank = std::ranges::find(order, result.token) - order.begin() + 1;
  result.top_tokens.assign(order.begin(), order.begin() + row.top_logprobs);
  for (const int token : result.top_tokens) result.top_logprobs.push_back(logprobs[token]);
}

}  // namespace

SampleResult sample(std::span<const float> logits, const SampleRow& row,
                    std::span<const LogitAdjustment> adjustments, std::span<const MaskWord> masks) {
  if (!std::isfinite(logits[0])) return {.token = SampleResult::kBroken};
  const Floats raw(logits.begin(), logits.end());
  Floats adjusted = raw;
  for (const LogitAdjustment& adjustment : adjustments.subspan(row.first_adjustment, row.adjustments)) {
    adjusted[adjustment.token] = adjustment.apply(adjusted[adjustment.token]);
  }
  for (int token = 0; token < std::ssize(logits); ++token) {
    const bool is_masked =
        row.mask != SampleRow::kNoMask && !allows(&masks[row.mask * mask_words(logits.size())], token);
    if (is_masked || token >= row.drawable_tokens) adjusted[token] = -INFINITY;
  }
  SampleResult result{.token = row.given_token == SampleRow::kDraw ? draw(adjusted, row) : row.given_token};
  if (row.top_logprobs == SampleRow::kNoLogprobs) return result;
  if (row.is_processed) {
    report_logprobs(adjusted, row, result);
  } else {
    report_logprobs(raw, {.top_logprobs = row.top_logprobs}, result);
  }
  return result;
}

}  // namespace quire::reference
