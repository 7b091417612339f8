#include "model/families.h"

namespace quire::families {
namespace {

void describe_mixtral(const Field& config, ModelSpec& model) {
  mistral().describe(config, model);
  model.name = "Mixtral";
  model.tensors.experts = {"block_sparse_moe.gate", "block_sparse_moe.experts", {"w1", "w3"}, "w2"};
  const ExpertsSpec experts =
      read_experts(config, config["num_experts_per_tok"], config["intermediate_size"]);
  for (LayerSpec& layer : model.layers) layer.replace_mlp(experts);
}

}  // namespace

Family mixtral() {
  constexpr const char* kDefaults = R"({
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2, "eos_token_id": 2})";
  return {{{"mixtral", "MixtralForCausalLM", kDefaults}}, describe_mixtral};
}

}  // namespace quire::families
