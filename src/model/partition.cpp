#include "model/partition.h"

#include <algorithm>

namespace quire {

LayerPart part_of(const LayerSpec& layer, Shard shard) {
  const int kv_heads = layer.attention.kv_heads;
  return {.query_heads = shard.part_of(layer.attention.query_heads),
          .kv_heads = {shard.rank * kv_heads / shard.ranks, std::max(1, kv_heads / shard.ranks)},
          .mlp_columns = shard.part_of(layer.mlp.size, kGroupSize)};
}

std::vector<int> allowed_ranks(const ModelSpec& model, int most) {
  std::vector<int> allowed;
  for (int ranks = 1; ranks <= most; ++ranks) {
    const Shard last{ranks - 1, ranks};
    const auto divides = [&](const LayerSpec& layer) {
      const AttentionSpec& heads = layer.attention;
      return heads.query_heads % ranks == 0 && (heads.kv_heads % ranks == 0 || ranks % heads.kv_heads == 0) &&
             part_of(layer, last).mlp_columns.count > 0;
    };
    if (last.vocabulary(model.vocab_size).count > 0 && std::ranges::all_of(model.layers, divides)) {
      allowed.push_back(ranks);
    }
  }
  return allowed;
}

}  // namespace quire
