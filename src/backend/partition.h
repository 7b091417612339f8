// Which part of a model each rank of tensor parallelism holds. A rank is one GPU.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/cuda/sizes.h"
#include "kernels/quantization.h"

namespace quire {

inline constexpr int kMaxRanks = 16;

struct Range {
  int first = 0;
  int count = 0;

  constexpr int end() const { return first + count; }
  constexpr bool contains(int index) const { return index >= first && index < end(); }
  constexpr Range times(int factor) const { return {first * factor, count * factor}; }
  bool operator==(const Range&) const = default;
};

// A rank's part of `total`, which is cut at multiples of `unit`. No part is larger than the first.
constexpr Range part_of(int total, int unit, int rank, int ranks) {
  const int units = ceil_div(total, unit);
  const auto start = [&](int of) {
    return std::min(total, (of * (units / ranks) + std::min(of, units % ranks)) * unit);
  };
  return {start(rank), start(rank + 1) - start(rank)};
}

// Only the last rank's logits have padding, so all of them side by side are one padded row.
constexpr Range vocabulary_part(int vocab_size, int rank, int ranks) {
  return part_of(vocab_size, cuda::kRowUnit, rank, ranks);
}

struct RankPart {
  Range query_heads, kv_heads, mlp_columns, vocabulary;
};

// The sizes of a model that ranks divide.
struct Partition {
  int query_heads = 0;
  int kv_heads = 0;
  int mlp_size = 0;
  int vocab_size = 0;

  // A rank has whole KV heads with all their queries, or one that it shares with its neighbours.
  constexpr bool allows(int ranks) const {
    const RankPart last = part(ranks - 1, ranks);
    return query_heads % ranks == 0 && (kv_heads % ranks == 0 || ranks % kv_heads == 0) &&
           last.mlp_columns.count > 0 && last.vocabulary.count > 0;
  }

  // Ascending, from 1.
  std::vector<int> allowed_ranks(int most = kMaxRanks) const {
    std::vector<int> allowed;
    for (int ranks = 1; ranks <= most; ++ranks) {
      if (allows(ranks)) allowed.push_back(ranks);
    }
    return allowed;
  }

  // The MLP is cut between groups of quantized weights, which so keep the codes that they have on one GPU.
  constexpr RankPart part(int rank, int ranks) const {
    return {.query_heads = part_of(query_heads, 1, rank, ranks),
            .kv_heads = {rank * kv_heads / ranks, std::max(1, kv_heads / ranks)},
            .mlp_columns = part_of(mlp_size, kGroupSize, rank, ranks),
            .vocabulary = vocabulary_part(vocab_size, rank, ranks)};
  }
};

}  // namespace quire
