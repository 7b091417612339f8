#include <algorithm>
#include <functional>

#include "kernels/cuda/gated_delta.h"

namespace quire::cuda {

void DeltaPlan::fill(std::span<const SequenceSlice> step_slices, std::span<const StateSlice> states) const {
  std::ranges::fill(slices, DeltaSlice());
  std::ranges::fill(slice_of_row, kPadding);
  const std::span used = slices.first(step_slices.size());
  for (int index = 0, tokens = 0; index < std::ssize(used); ++index) {
    used[index] = {step_slices[index], states[index], tokens};
    tokens += step_slices[index].context() - states[index].from.position;
  }
  std::ranges::sort(used, std::greater(), [](const DeltaSlice& one) { return one.slice.tokens; });
  for (int index = 0; index < std::ssize(used); ++index) {
    std::ranges::fill(slice_of_row.subspan(used[index].slice.first_row, used[index].slice.tokens), index);
  }
}

}  // namespace quire::cuda
