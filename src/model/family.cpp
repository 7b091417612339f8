#include "model/family.h"

#include <algorithm>
#include <set>

namespace quire {

// Published configs and those that transformers saves spell the count differently, and a family's default
// has the first spelling.
ExpertsSpec read_experts(const Field& config, const Field& top_k, const Field& size) {
  const int count =
      config[config["num_local_experts"] ? "num_local_experts" : "num_experts"].in_range(1, kMaxExperts);
  return {count, top_k.in_range(1, std::min(count, kMaxChosenExperts)), size.in_range(1, kMaxWidth)};
}

void use_experts_where_sparse(const Field& config, const ExpertsSpec& experts, ModelSpec& model) {
  const int step = config["decoder_sparse_step"].count(1, kMaxLayers);
  std::set<int> dense;
  if (const Field list = config["mlp_only_layers"]) {
    for (const Field& layer : list.items(kMaxLayers)) dense.insert(layer.as<int>());
  }
  for (int layer = step - 1; layer < std::ssize(model.layers); layer += step) {
    if (!dense.contains(layer)) model.layers[layer].replace_mlp(experts);
  }
}

}  // namespace quire
