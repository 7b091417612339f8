#include "kernels/cuda/lora_plan.h"

#include <algorithm>
#include <array>

#include "kernels/rounding.h"

namespace quire::cuda {
namespace {

// Taller groups read an adapter less often, but a block takes their passes in turn. So they grow only once
// there are enough of them to fill a GPU.
int group_rows_for(int rows) {
  constexpr int kEnoughGroups = 64;
  constexpr int kMostPasses = 8;
  return kLoraPassRows * std::clamp(rows / (kEnoughGroups * kLoraPassRows), 1, kMostPasses);
}

// It is reached when all kinds of row but one have a single row.
int most_groups(int rows, int kinds, int group_rows) {
  return rows <= kinds ? rows : kinds + (rows - kinds) / group_rows;
}

}  // namespace

LoraPlan plan_lora(std::span<const std::int32_t> row_slots, std::optional<int> padded_slots,
                   std::vector<std::int32_t>& words) {
  const auto kind_of = [](std::int32_t slot) { return slot == kNoAdapter ? kMaxLoraSlots : slot; };
  const auto rows = static_cast<int>(row_slots.size());
  LoraPlan plan{.group_rows = group_rows_for(rows)};

  // A counting sort, in which each kind starts a group. A place counts the rows of all groups.
  std::array<int, kMaxLoraSlots + 1> next_places{};
  for (const std::int32_t slot : row_slots) ++next_places.at(kind_of(slot));
  for (int& next : next_places) {
    plan.adapted_groups = plan.groups;
    plan.groups += ceil_div(next, plan.group_rows);
    next = plan.adapted_groups * plan.group_rows;
  }
  if (padded_slots) {
    plan.adapted_groups = most_groups(rows, *padded_slots, plan.group_rows);
    plan.groups = most_groups(rows, *padded_slots + 1, plan.group_rows);
  }

  static_assert(kNoAdapter == -1 && LoraPlan::kNoRow == -1);
  words.assign(plan.groups * plan.group_words(), -1);
  for (int row = 0; row < rows; ++row) {
    const int place = next_places[kind_of(row_slots[row])]++;
    const int start = place / plan.group_rows * plan.group_words();
    words[start] = row_slots[row];
    words[start + 1 + place % plan.group_rows] = row;
  }
  plan.words = words.data();
  return plan;
}

int most_lora_words(int rows, int slots) {
  return rows + ceil_div(rows, kLoraPassRows) + (slots + 1) * (1 + group_rows_for(rows));
}

}  // namespace quire::cuda
