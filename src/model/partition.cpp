#include "model/partition.h"

#include <algorithm>
#include <utility>

namespace quire {

namespace {

// Those that a rank has its own of, and those that they share.
std::pair<int, int> heads_of(const LayerSpec& layer) {
  if (const auto& delta = layer.gated_delta) return {delta->value_heads, delta->key_heads};
  return {layer.attention.query_heads, layer.attention.kv_heads};
}

}  // namespace

LayerPart part_of(const LayerSpec& layer, Shard shard) {
  const auto [query_heads, kv_heads] = heads_of(layer);
  return {.query_heads = shard.part_of(query_heads),
          .kv_heads = {shard.rank * kv_heads / shard.ranks, std::max(1, kv_heads / shard.ranks)},
          .mlp_columns = shard.part_of(layer.mlp.size, kBlockWeights),
          .expert_columns = shard.part_of(layer.experts ? layer.experts->size : 0, kBlockWeights)};
}

std::vector<int> allowed_ranks(const ModelSpec& model, int most) {
  std::vector<int> allowed;
  for (int ranks = 1; ranks <= most; ++ranks) {
    const Shard last{ranks - 1, ranks};
    const auto divides = [&](const LayerSpec& layer) {
      const auto [query_heads, kv_heads] = heads_of(layer);
      const LayerPart part = part_of(layer, last);
      return query_heads % ranks == 0 && (kv_heads % ranks == 0 || ranks % kv_heads == 0) &&
             (layer.mlp.size == 0 || part.mlp_columns.count > 0) &&
             (!layer.experts || part.expert_columns.count > 0);
    };
    if (last.vocabulary(model.vocab_size).count > 0 && std::ranges::all_of(model.layers, divides)) {
      allowed.push_back(ranks);
    }
  }
  return allowed;
}

}  // namespace quire
