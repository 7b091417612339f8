// The kernels before and after the two GEMMs of experts.h. Pointers are on the device.
#pragma once

#include "kernels/cuda/experts.h"

namespace quire::cuda {

inline constexpr int kNoExpert = -1;  // For a padding row, as an expert and as a slot.

struct alignas(8) ExpertChoice {
  int expert;
  float weight;
};

struct alignas(8) ExpertSlot {
  int index;
  float weight;
};

struct ExpertRoutes {
  ExpertChoice* choices;  // Both are [row][chosen]. This one is scratch.
  ExpertSlot* slots;
  void* copies;  // [slot][padded(hidden)]
  RowGroup* groups;
  int group_count;  // Enough for any choices. Those left over get no rows.
  int group_rows;
  std::int64_t expert_bytes;  // For operands.bytes_read.
};

[[nodiscard]] cudaError_t route_to_experts(const ExpertsOperands& operands, const ExpertRoutes& routes,
                                           int multiprocessors, Queue queue);

// `results` is [slot][padded(hidden)].
[[nodiscard]] cudaError_t sum_expert_results(const ExpertsOperands& operands, const ExpertSlot* slots,
                                             const float* results, Queue queue);

}  // namespace quire::cuda
