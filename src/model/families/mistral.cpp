#include "model/families.h"

namespace quire::families {
namespace {

void describe_mistral(const Field& config, ModelSpec& model) {
  model.name = "Mistral";
  read_rope(config, model);
  read_windows(config, config["sliding_window"].count(0, kMaxPositions), /*full_layers=*/0, model);
}

}  // namespace

Family mistral() {
  constexpr const char* kDefaults = R"({
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "sliding_window": 4096, "eos_token_id": 2})";
  return {"mistral", "MistralForCausalLM", kDefaults, describe_mistral};
}

}  // namespace quire::families
