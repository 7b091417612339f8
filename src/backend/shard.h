// How tensor parallelism divides a length among ranks. A rank is one GPU.
#pragma once

#include <algorithm>

#include "kernels/cuda/sizes.h"

namespace quire {

inline constexpr int kMaxRanks = 16;

struct Range {
  int first = 0;
  int count = 0;

  constexpr int end() const { return first + count; }
  constexpr bool contains(int index) const { return index >= first && index < end(); }
  constexpr Range times(int factor) const { return {first * factor, count * factor}; }
  constexpr Range after(int offset) const { return {first + offset, count}; }
  bool operator==(const Range&) const = default;
};

// One rank among all. The default is a device that holds the whole model.
struct Shard {
  int rank = 0;
  int ranks = 1;

  // Its part of `total`, which is cut at multiples of `unit`. No part is larger than the first.
  constexpr Range part_of(int total, int unit = 1) const {
    const int units = ceil_div(total, unit);
    const auto start = [&](int of) {
      return std::min(total, (of * (units / ranks) + std::min(of, units % ranks)) * unit);
    };
    return {start(rank), start(rank + 1) - start(rank)};
  }

  // Only the last rank's logits have padding, so all of them side by side are one padded row.
  constexpr Range vocabulary(int vocab_size) const { return part_of(vocab_size, cuda::kRowUnit); }
};

}  // namespace quire
