// Qwen3.5 and its successors, and Qwen3-Next before them: most layers have Gated DeltaNet in place of
// attention. For text, their M-RoPE is plain RoPE.
#include "model/families.h"

namespace quire::families {
namespace {

GatedDeltaShape read_gated_delta(const Field& config) {
  config["output_gate_type"].unless("swish").refuse_unless("silu", "only \"silu\" is supported");
  const GatedDeltaShape shape{config["linear_num_key_heads"].count(16, kMaxHeads),
                              config["linear_num_value_heads"].count(32, kMaxHeads),
                              config["linear_key_head_dim"].count(128, kMaxDeltaHeadDim),
                              config["linear_value_head_dim"].count(128, kMaxDeltaHeadDim),
                              config["linear_conv_kernel_dim"].count(4, kMaxConvTaps)};
  if (shape.value_heads % shape.key_heads != 0) {
    config["linear_num_key_heads"].refuse_value("must divide linear_num_value_heads, {}", shape.value_heads);
  }
  return shape;
}

ExpertsSpec read_experts_with_shared(const Field& config) {
  ExpertsSpec experts = read_experts(config, config["num_experts_per_tok"], config["moe_intermediate_size"]);
  if (experts.top_k == kMaxChosenExperts) {
    config["num_experts_per_tok"].refuse_value("with the shared expert, a token may take only {}",
                                               kMaxChosenExperts);
  }
  const int widest = std::min(kMaxWidth, (kMaxChosenExperts - experts.top_k) * experts.size);
  experts.shared_size = config["shared_expert_intermediate_size"].in_range(1, widest);
  return experts;
}

void describe_qwen3_5(const Field& config, ModelSpec& model) {
  model.name = "Qwen3.5";
  model.tensors.norm_offset = 1;
  config["attn_output_gate"].refuse_unless(true, "attention must have its output gate");
  read_rope(config, model, RopeSpan::kMayBePartial);

  const int interval = config["full_attention_interval"].count(4, kMaxLayers);
  const std::vector<bool> is_linear =
      layers_of_type(config, "linear_attention", static_cast<int>(model.layers.size()),
                     [&](int layer) { return (layer + 1) % interval != 0; });
  if (std::ranges::count(is_linear, false) == 0) {
    config["layer_types"].refuse_value("at least one layer must have full_attention");
  }
  const GatedDeltaShape gated_delta = read_gated_delta(config);
  const bool has_biases = config["attention_bias"].value_or(false);
  for (int index = 0; LayerSpec& layer : model.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = has_biases;
    layer.attention.qk_norm = layer.attention.output_gate = true;
    if (is_linear[index++]) layer.gated_delta = gated_delta;
  }

  if (config["model_type"] == "qwen3_5_moe_text") {
    model.name = "Qwen3.5-MoE";
    const ExpertsSpec experts = read_experts_with_shared(config);
    for (LayerSpec& layer : model.layers) layer.replace_mlp(experts);
  } else if (config["model_type"] == "qwen3_next") {
    model.name = "Qwen3-Next";
    model.tensors.packed_delta = true;
    ExpertsSpec experts = read_experts_with_shared(config);
    experts.renormalize = config["norm_topk_prob"].value_or(true);
    use_experts_where_sparse(config, experts, model);
  }
}

}  // namespace

Family qwen3_5() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4,
      "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25})";
  constexpr const char* kMoeDefaults = R"({
      "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
      "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
      "partial_rotary_factor": 0.25, "num_experts": 256, "num_experts_per_tok": 8,
      "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})";
  constexpr const char* kNextDefaults = R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
      "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
      "partial_rotary_factor": 0.25, "num_experts": 512, "num_experts_per_tok": 10,
      "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})";
  return {{{"qwen3_5_text", "Qwen3_5ForCausalLM", kDefaults},
           {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", kMoeDefaults},
           {"qwen3_next", "Qwen3NextForCausalLM", kNextDefaults},
           {"qwen3_5", "Qwen3_5ForConditionalGeneration", "{}", "qwen3_5_text"},
           {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", "{}", "qwen3_5_moe_text"}},
          describe_qwen3_5};
}

}  // namespace quire::families
