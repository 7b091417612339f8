#pragma once

#include "kernels/cuda/attention.h"

namespace quire::cuda {

// The part of attend() between the append and the merge, for AttentionRecipe::kWgmma and heads of up to
// kMaxWgmmaHeadDim.
[[nodiscard]] cudaError_t attend_items_by_wgmma(const AttentionOperands& operands,
                                                const DeviceAttentionPlan& plan, Queue queue);

}  // namespace quire::cuda
