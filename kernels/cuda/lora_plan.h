// The rows of a step, gathered into groups that share a slot. It is made on the host, once for all layers.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/lora.h"

namespace quire::cuda {

// A block takes a group's rows so many at a time, as the narrow side of mma.sync.
inline constexpr int kLoraPassRows = 8;

// A group is its slot, and then `group_rows` rows, of which the last may be kNoRow. Groups with an adapter
// come first. One that only pads the plan has neither a slot nor a row.
struct LoraPlan {
  static constexpr std::int32_t kNoRow = -1;

  const std::int32_t* words = nullptr;
  int group_rows = kLoraPassRows;
  int groups = 0;
  int adapted_groups = 0;  // No later one has an adapter.

  constexpr int group_words() const { return 1 + group_rows; }
  constexpr const std::int32_t* slot_of(int group) const { return words + group * group_words(); }
  constexpr const std::int32_t* rows_of(int group) const { return slot_of(group) + 1; }
};

// Each row has a slot or kNoAdapter. The plan points into `words`. With `padded_slots` its sizes are those of
// any step with as many rows and so many slots, as a graph needs.
LoraPlan plan_lora(std::span<const std::int32_t> row_slots, std::optional<int> padded_slots,
                   std::vector<std::int32_t>& words);

// Of any plan with up to so many rows.
int most_lora_words(int rows, int slots);

}  // namespace quire::cuda
