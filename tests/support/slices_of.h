#pragma once

#include <utility>
#include <vector>

#include "kernels/attention.h"

namespace quire {

// Whole sequences of these lengths, end to end.
inline std::vector<SequenceSlice> slices_of(const std::vector<int>& lengths) {
  std::vector<SequenceSlice> slices;
  slices.reserve(lengths.size());
  for (int row = 0; const int tokens : lengths) slices.push_back({std::exchange(row, row + tokens), tokens});
  return slices;
}

}  // namespace quire
