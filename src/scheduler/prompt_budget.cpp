#include "scheduler/prompt_budget.h"

#include <algorithm>
#include <tuple>

#include "scheduler/fair_queue.h"

namespace quire {

void PromptBudget::Group::take(int most, int& budget) {
  const int tokens = static_cast<int>(std::min<std::int64_t>({wanted - granted, most, budget}));
  granted += tokens;
  budget -= tokens;
}

// The groups come out oldest first.
template <typename Key>
void PromptBudget::split(std::span<Slice> slices, Key key, std::vector<Group>& groups) {
  groups.clear();
  for (Slice& slice : slices) {
    const Sequence& sequence = *slice.sequence;
    if (groups.empty() || key(*groups.back().slices[0].sequence) != key(sequence)) {
      groups.push_back({.slices = {&slice, std::size_t{0}}, .first_start = sequence.admission});
    }
    Group& group = groups.back();
    group.slices = {group.slices.data(), group.slices.size() + 1};
    group.first_start = std::min(group.first_start, sequence.admission);
    group.wanted += sequence.pending();
  }
  std::ranges::sort(groups, {}, &Group::first_start);
}

void PromptBudget::divide(std::span<Slice> prompts, int budget) {
  std::ranges::sort(prompts, {}, [](const Slice& slice) {
    const RequestShare& request = *slice.sequence->share;
    return std::tuple(request.tenant->turn, request.turn, slice.sequence->admission);
  });
  split(prompts, [](const Sequence& sequence) { return sequence.share->tenant; }, tenants_);
  divide_equally(tenants_, budget);
  for (const Group& tenant : tenants_) {
    split(tenant.slices, [](const Sequence& sequence) { return sequence.share; }, requests_);
    divide_between_oldest_and_shortest(requests_, tenant.granted);
    for (const Group& request : requests_) {
      split(request.slices, [](const Sequence& sequence) { return &sequence; }, sequences_);
      divide_between_oldest_and_shortest(sequences_, request.granted);
      for (const Group& sequence : sequences_) sequence.slices[0].tokens = sequence.granted;
    }
  }
}

// Tokens that cannot be divided go to the oldest.
void PromptBudget::divide_equally(std::span<Group> groups, int budget) {
  while (budget > 0) {
    const auto wanting = static_cast<int>(
        std::ranges::count_if(groups, [](const Group& group) { return group.granted < group.wanted; }));
    if (wanting == 0) return;
    const int each = std::max(1, budget / wanting);
    for (Group& group : groups) group.take(each, budget);
  }
}

void PromptBudget::divide_between_oldest_and_shortest(std::span<Group> groups, int budget) {
  groups.front().take((budget + 1) / 2, budget);
  std::ranges::sort(groups, {}, [](const Group& group) {
    return std::pair(group.wanted - group.granted, group.first_start);
  });
  for (Group& group : groups) group.take(budget, budget);
}

}  // namespace quire
