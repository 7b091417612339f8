#include "model/families.h"

namespace quire::families {
namespace {

void describe_qwen3(const Field& config, ModelSpec& model) {
  const bool has_experts = config["model_type"] == "qwen3_moe";
  // With experts, a window applies to every layer.
  Json settings = config.json();
  if (has_experts) settings["max_window_layers"] = 0;
  qwen2().describe(config.with_value(std::move(settings)), model);
  model.name = has_experts ? "Qwen3-MoE" : "Qwen3";
  const bool has_biases = config["attention_bias"].value_or(false);
  for (LayerSpec& layer : model.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = has_biases;
    layer.attention.qk_norm = true;
  }
  if (!has_experts) return;
  ExpertsSpec experts = read_experts(config, config["num_experts_per_tok"], config["moe_intermediate_size"]);
  experts.renormalize = config["norm_topk_prob"].value_or(false);
  use_experts_where_sparse(config, experts, model);
}

}  // namespace

Family qwen3() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
      "max_position_embeddings": 32768, "sliding_window": 4096})";
  constexpr const char* kMoeDefaults = R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
      "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096, "num_experts": 128,
      "num_experts_per_tok": 8, "moe_intermediate_size": 768})";
  return {{{"qwen3", "Qwen3ForCausalLM", kDefaults}, {"qwen3_moe", "Qwen3MoeForCausalLM", kMoeDefaults}},
          describe_qwen3};
}

}  // namespace quire::families
