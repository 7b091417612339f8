#include "model/families.h"

namespace quire::families {
namespace {

// Despite its name, no_rope_layers has a 1 for each layer that does have RoPE.
void describe_smollm3(const Field& config, ModelSpec& model) {
  llama().describe(config, model);
  model.name = "SmolLM3";
  const Field list = config["no_rope_layers"];
  if (list && list.items().size() < model.layers.size()) {
    list.refuse_value("must have an entry for each of the {} layers", model.layers.size());
  }
  const int interval = config["no_rope_layer_interval"].count(4, kMaxLayers);
  const auto lacks_rope = [&](int layer) {
    return list ? list.item(layer).in_range(0, 1) == 0 : (layer + 1) % interval == 0;
  };
  for (int index = 0; LayerSpec& layer : model.layers) {
    if (!lacks_rope(index++)) continue;
    layer.attention.positions = {.rope_frequencies = std::vector<float>(layer.attention.head_dim / 2)};
  }
  if (model.sure_positions) rope_settings(config).refuse_value("LongRoPE is not supported here");
  const bool has_window = config["use_sliding_window"].value_or(false);
  read_windows(config, has_window ? config["sliding_window"].count(0, kMaxPositions) : 0, lacks_rope, model);
}

}  // namespace

Family smollm3() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
      "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6,
      "tie_word_embeddings": true, "eos_token_id": 128001})";
  return {{{"smollm3", "SmolLM3ForCausalLM", kDefaults}}, describe_smollm3};
}

}  // namespace quire::families
