#include "model/families.h"

namespace quire::families {
namespace {

void describe_qwen3(const Field& config, ModelSpec& model) {
  qwen2().describe(config, model);
  model.name = "Qwen3";
  const bool has_biases = config["attention_bias"].value_or(false);
  for (LayerSpec& layer : model.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = has_biases;
    layer.attention.qk_norm = true;
  }
}

}  // namespace

Family qwen3() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
      "max_position_embeddings": 32768, "sliding_window": 4096})";
  return {"qwen3", "Qwen3ForCausalLM", kDefaults, describe_qwen3};
}

}  // namespace quire::families
