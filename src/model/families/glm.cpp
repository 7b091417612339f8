#include "model/families.h"

namespace quire::families {
namespace {

void describe_glm(const Field& config, ModelSpec& model) {
  model.name = "GLM-4";
  model.tensors.gate_and_up = {"mlp.gate_up_proj"};
  model.tensors.interleaved_rope = true;
  const bool has_bias = config["attention_bias"].value_or(false);
  for (LayerSpec& layer : model.layers) layer.attention.qkv_bias = has_bias;
  read_rope(config, model, RopeSpan::kMayBePartial);
}

}  // namespace

Family glm() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 151552, "intermediate_size": 13696, "num_hidden_layers": 40, "num_key_value_heads": 2,
      "head_dim": 128, "max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7, "attention_bias": true,
      "partial_rotary_factor": 0.5, "eos_token_id": [151329, 151336, 151338]})";
  return {{{"glm", "GlmForCausalLM", kDefaults}}, describe_glm};
}

}  // namespace quire::families
