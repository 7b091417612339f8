// Which part of a layer each rank of tensor parallelism holds.
#pragma once

#include <vector>

#include "backend/shard.h"
#include "model/spec.h"

namespace quire {

// A rank has whole KV heads with all their queries, or one that it shares with its neighbours. The MLP is cut
// between groups of quantized weights, which so keep the values that they have on one GPU.
// Gated DeltaNet's key heads and value heads are cut as KV heads and query heads are, and every expert as an
// MLP.
struct LayerPart {
  Range query_heads, kv_heads, mlp_columns, expert_columns;
};

LayerPart part_of(const LayerSpec& layer, Shard shard);

// The numbers of ranks that the model can be split over, ascending from 1.
std::vector<int> allowed_ranks(const ModelSpec& model, int most = kMaxRanks);

}  // namespace quire
