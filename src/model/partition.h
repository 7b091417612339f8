// Which part of a layer each rank of tensor parallelism holds.
#pragma once

#include <optional>
#include <vector>

#include "backend/shard.h"
#include "kernels/scheme.h"
#include "model/spec.h"

namespace quire {

// A rank has whole KV heads with all their queries, or one that it shares with its neighbours. Gated
// DeltaNet's key heads and value heads are cut as KV heads and query heads are.
struct LayerPart {
  Range query_heads, kv_heads;
};

LayerPart part_of(const LayerSpec& layer, Shard shard);

// Of the width of an MLP or an expert, whose down projection has the scheme `down`. It is cut between blocks
// of quantized weights, which so keep the values that they have on one GPU. Where every rank still gets a
// part, groups of up to 128 inputs stay whole too: smaller ones need more scales, and rule out FP8
// arithmetic. No cut is coarser than that needs, since a step waits for the largest part.
Range mlp_part_of(int width, const std::optional<Scheme>& down, Shard shard);

// The numbers of ranks that the model can be split over, ascending from 1.
std::vector<int> allowed_ranks(const ModelSpec& model, int most = kMaxRanks);

}  // namespace quire
