#include "model/families.h"

namespace quire::families {
namespace {

void describe_gpt_oss(const Field& config, ModelSpec& model) {
  model.name = "gpt-oss";
  model.activation = {.slope = 1.702f, .limit = 7, .up_offset = 1};
  config["swiglu_limit"].refuse_unless(7, "only 7 is supported");
  model.tensors.experts = {.router = "mlp.router", .transposed = true};
  constexpr const char* kRope =
      R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})";
  read_rope(with_default_rope(config, kRope), model);
  const auto slides = [](int layer) { return layer % 2 == 0; };
  read_windows(config, config["sliding_window"].count(0, kMaxPositions), slides, model);
  ExpertsSpec experts = read_experts(config, config["num_experts_per_tok"], config["intermediate_size"]);
  experts.biases = true;
  const bool has_biases = config["attention_bias"].value_or(true);
  for (LayerSpec& layer : model.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = has_biases;
    layer.attention.sinks = true;
    layer.replace_mlp(experts);
  }
}

}  // namespace

Family gpt_oss() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
      "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
      "rms_norm_eps": 1e-5, "sliding_window": 128, "num_experts": 128, "num_experts_per_tok": 4,
      "rope_theta": 150000})";
  return {{{"gpt_oss", "GptOssForCausalLM", kDefaults}}, describe_gpt_oss};
}

}  // namespace quire::families
