#include "model/families.h"

namespace quire::families {
namespace {

void describe_qwen2(const Field& config, ModelSpec& model) {
  model.name = "Qwen2";
  for (LayerSpec& layer : model.layers) layer.attention.qkv_bias = true;
  read_rope(config, model);
  if (!config["use_sliding_window"].value_or(false)) return read_windows(config, 0, every_layer, model);
  const Field given = config["max_window_layers"];
  const int full_layers = given ? given.in_range(0, kMaxLayers) : 28;
  const auto slides = [&](int layer) { return layer >= full_layers; };
  read_windows(config, config["sliding_window"].count(0, kMaxPositions), slides, model);
}

}  // namespace

Family qwen2() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
      "max_position_embeddings": 32768, "sliding_window": 4096})";
  return {{{"qwen2", "Qwen2ForCausalLM", kDefaults}}, describe_qwen2};
}

}  // namespace quire::families
