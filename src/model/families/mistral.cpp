#include "model/families.h"

namespace quire::families {
namespace {

// Ministral's layer_types mix windowed and full layers.
void describe_mistral(const Field& config, ModelSpec& model) {
  model.name = "Mistral";
  read_rope(config, model);
  read_windows(config, config["sliding_window"].count(0, kMaxPositions), every_layer, model);
}

void describe_ministral3(const Field& written, ModelSpec& model) {
  const Field config = with_default_rope(written, R"({
      "type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
      "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})");
  describe_mistral(config, model);
  model.name = "Ministral 3";
  const Field rope = rope_settings(config);
  const QueryGrowth growth{rope["llama_4_scaling_beta"].as<float>(),
                           rope["original_max_position_embeddings"].in_range(1, kMaxPositions)};
  for (LayerSpec& layer : model.layers) layer.attention.query_growth = growth;
}

void describe_any_mistral(const Field& config, ModelSpec& model) {
  (config["model_type"] == "ministral3" ? describe_ministral3 : describe_mistral)(config, model);
}

}  // namespace

Family mistral() {
  constexpr const char* kDefaults = R"({
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "sliding_window": 4096, "eos_token_id": 2})";
  constexpr const char* kMinistral3Defaults = R"({
      "vocab_size": 131072, "intermediate_size": 14336, "num_hidden_layers": 34, "num_key_value_heads": 8,
      "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "eos_token_id": 2})";
  return {{{"mistral", "MistralForCausalLM", kDefaults},
           {"ministral", "MinistralForCausalLM", kDefaults},
           {"ministral3", "Ministral3ForCausalLM", kMinistral3Defaults},
           {"mistral3", "Mistral3ForConditionalGeneration", R"({"tie_word_embeddings": true})", "mistral"}},
          describe_any_mistral};
}

}  // namespace quire::families
