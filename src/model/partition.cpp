#include "model/partition.h"

#include <algorithm>
#include <numeric>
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
          .kv_heads = {shard.rank * kv_heads / shard.ranks, std::max(1, kv_heads / shard.ranks)}};
}

Range mlp_part_of(int width, const std::optional<Scheme>& down, Shard shard) {
  constexpr int kLargestUnit = 128;
  const bool has_groups = down && down->group_size != kWholeRow;
  const int unit = has_groups ? std::gcd(down->group_size, kLargestUnit) : kBlockWeights;
  return shard.part_of(width, ceil_div(width, unit) >= shard.ranks ? unit : kBlockWeights);
}

std::vector<int> allowed_ranks(const ModelSpec& model, int most) {
  if (model.encoder) return {1};
  std::vector<int> allowed;
  for (int ranks = 1; ranks <= most; ++ranks) {
    const Shard last{ranks - 1, ranks};
    const auto divides = [&](const LayerSpec& layer) {
      const auto [query_heads, kv_heads] = heads_of(layer);
      const auto reaches_last = [&](int width) { return mlp_part_of(width, std::nullopt, last).count > 0; };
      return query_heads % ranks == 0 && (kv_heads % ranks == 0 || ranks % kv_heads == 0) &&
             (layer.mlp.size == 0 || reaches_last(layer.mlp.size)) &&
             (!layer.experts || reaches_last(layer.experts->size));
    };
    if (last.vocabulary(model.vocab_size).count > 0 && std::ranges::all_of(model.layers, divides)) {
      allowed.push_back(ranks);
    }
  }
  return allowed;
}

}  // namespace quire
