#include "scheduler/draft_policy.h"

#include <algorithm>

namespace quire {
namespace {

// Even a row that hides behind the reading of the weights has its attention and sampling to pay for.
constexpr float kFreeRowCost = 0.3f;

// The costs are rough, so neither a narrow gain nor a long shot is taken.
constexpr float kMargin = 1.1f;
constexpr float kLeastChance = 0.2f;

}  // namespace

float StepCosts::of_step(int rows) const {
  const float reading = 1 + expert_share * static_cast<float>(std::min(rows, rows_for_all_experts) - 1);
  return std::max(static_cast<float>(rows), static_cast<float>(free_rows) * reading) +
         kFreeRowCost * static_cast<float>(std::min(rows, free_rows));
}

std::span<const int> DraftPolicy::share(std::span<const DraftOutlook> outlooks, int rows, int most_rows) {
  drafts_.assign(outlooks.size(), 0);
  offers_.clear();
  const auto offer = [&](int sequence, float earlier_chance) {
    const float chance = earlier_chance * outlooks[sequence].chance;
    if (drafts_[sequence] == outlooks[sequence].most_tokens || chance < kLeastChance) return;
    offers_.push_back({chance, sequence});
    std::ranges::push_heap(offers_, {}, &Offer::chance);
  };
  for (int sequence = 0; sequence < std::ssize(outlooks); ++sequence) offer(sequence, 1);
  if (offers_.empty()) return drafts_;

  // One step of a draft model makes a draft for each sequence, so they share its cost.
  const int drafting = static_cast<int>(offers_.size());
  const float making_cost = costs_.draft_step * costs_.of_step(drafting) / static_cast<float>(drafting);
  auto tokens = static_cast<float>(rows);
  float cost = costs_.of_step(rows);
  for (; rows < most_rows && !offers_.empty(); ++rows) {
    std::ranges::pop_heap(offers_, {}, &Offer::chance);
    const Offer best = offers_.back();
    offers_.pop_back();
    const float price = making_cost + costs_.of_step(rows + 1) - costs_.of_step(rows);
    if (best.chance / price < kMargin * tokens / cost) break;
    tokens += best.chance;
    cost += price;
    ++drafts_[best.sequence];
    offer(best.sequence, best.chance);
  }
  return drafts_;
}

}  // namespace quire
