// Phi-3, Phi-3.5 and Phi-4.
#include "model/families.h"

namespace quire::families {
namespace {

// Early configs have other names for LongRoPE.
Field with_longrope_named(const Field& config) {
  const Field rope = rope_settings(config);
  const Field type = rope[rope["rope_type"] ? "rope_type" : "type"];
  if (type != "su" && type != "yarn") return config;
  Json settings = config.json();
  settings["rope_scaling"] = rope.json();
  settings["rope_scaling"]["rope_type"] = "longrope";
  return config.with_value(std::move(settings));
}

void describe_phi3(const Field& config, ModelSpec& model) {
  model.name = "Phi-3";
  model.tensors.qkv = {"self_attn.qkv_proj"};
  model.tensors.gate_and_up = {"mlp.gate_up_proj"};
  read_rope(with_longrope_named(config), model, RopeSpan::kMayBePartial);
  const int window = config["sliding_window"].count(0, kMaxPositions);
  read_windows(config, window < model.max_positions ? window : 0, every_layer, model);
}

}  // namespace

Family phi3() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
      "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "eos_token_id": 32000})";
  return {{{"phi3", "Phi3ForCausalLM", kDefaults}}, describe_phi3};
}

}  // namespace quire::families
