// Gemma 3 and Gemma 4. Five windowed layers come before each full one, and the two kinds differ in their
// RoPE.
#include <charconv>
#include <cmath>

#include "model/families.h"

namespace quire::families {
namespace {

// What the two have in common.
void describe_gemma_layers(const Field& config, const LayerRule& slides_by_default, ModelSpec& model) {
  config["hidden_activation"].refuse_unless("gelu_pytorch_tanh", "only \"gelu_pytorch_tanh\" is supported");
  config["attn_logit_softcapping"].refuse_unless(nullptr, "a cap on attention's scores is not supported");
  if (const Field both_ways = config["use_bidirectional_attention"]; both_ways != "vision") {
    both_ways.refuse_unless(false, "only causal attention is supported");
  }
  model.activation = kGeGlu;
  model.scaled_embeddings = model.normed_updates = true;
  if (const Field cap = config["final_logit_softcapping"]) model.logit_cap = cap.positive();
  model.tensors.mlp_norm = "pre_feedforward_layernorm";
  read_windows(config, config["sliding_window"].in_range(1, kMaxPositions), slides_by_default, model);
  const bool has_biases = config["attention_bias"].value_or(false);
  for (LayerSpec& layer : model.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = has_biases;
    layer.attention.qk_norm = true;
  }
}

// An object, which is empty if it is absent.
Field rope_section(const Field& section) {
  if (!section) return section.with_value(Json::object());
  section.expect(section.json().is_object(), "an object");
  return section;
}

void refuse_one_rope_for_all(const Field& ropes) {
  if (ropes.json().empty() || ropes["full_attention"] || ropes["sliding_attention"]) return;
  ropes.refuse_value("must give the settings under full_attention and sliding_attention");
}

// Their max_position_embeddings already counts any scaling.
void read_gemma_ropes(const Field& config, const Field& full, const Field& windowed, ModelSpec& model) {
  const int max_positions = model.max_positions;
  for (LayerSpec& layer : model.layers) {
    AttentionSpec& attention = layer.attention;
    const Field& rope = attention.window > 0 ? windowed : full;
    if (!rope["rope_theta"]) rope["rope_theta"].refuse_value("must be a positive number");
    attention.positions = read_rope_of(config, rope, attention.head_dim, RopeSpan::kWholeHead, model);
    if (model.sure_positions) rope.refuse_value("LongRoPE is not supported here");
    model.max_positions = max_positions;
  }
}

void describe_gemma3(const Field& config, ModelSpec& model) {
  model.name = "Gemma 3";
  model.tensors.norm_offset = 1;
  const int period = config["sliding_window_pattern"].count(6, kMaxLayers);
  describe_gemma_layers(config, [&](int layer) { return (layer + 1) % period != 0; }, model);
  const float scale = 1 / std::sqrt(config["query_pre_attn_scalar"].positive());
  for (LayerSpec& layer : model.layers) layer.attention.scale = scale;

  // Here rope_scaling only adds to the full layers' settings.
  const Field ropes = config["rope_parameters"];
  refuse_one_rope_for_all(ropes);
  const auto settings = [&](const char* kind, const char* theta) {
    return rope_section(ropes[kind]).with_defaults({{"rope_theta", config[theta].json()}});
  };
  Field full = settings("full_attention", "rope_theta");
  if (const Field scaling = config["rope_scaling"]) full = rope_section(scaling).with_defaults(full.json());
  read_gemma_ropes(config, full, settings("sliding_attention", "rope_local_base_freq"), model);
}

void read_heads_of_layer(const Field& head_dim, const Field& kv_heads, AttentionSpec& attention) {
  attention.head_dim = head_dim.count(attention.head_dim, kMaxHeadDim);
  if (attention.head_dim % 2 != 0) head_dim.refuse_value("must be even");
  attention.kv_heads = kv_heads.count(attention.kv_heads, kMaxHeads);
  if (attention.query_heads % attention.kv_heads != 0) {
    kv_heads.refuse_value("must divide num_attention_heads, {}", attention.query_heads);
  }
}

// Published configs give the full layers' heads, and transformers saves those of each layer that differs.
void read_gemma4_heads(const Field& config, ModelSpec& model) {
  const bool values_are_keys = config["attention_k_eq_v"].value_or(false);
  for (LayerSpec& layer : model.layers) {
    if (layer.attention.window > 0) continue;
    layer.attention.values_are_keys = values_are_keys;
    if (config.json().contains("per_layer_config")) continue;
    const Field kv_heads = config[values_are_keys ? "num_global_key_value_heads" : "num_key_value_heads"];
    read_heads_of_layer(config["global_head_dim"], kv_heads, layer.attention);
  }
  for (const auto& [key, settings] : config["per_layer_config"].members()) {
    std::size_t index = model.layers.size();
    const char* const end = std::from_chars(key.begin(), key.end(), index).ptr;
    if (end != key.end() || index >= model.layers.size()) settings.refuse("names no layer");
    read_heads_of_layer(settings["head_dim"], settings["num_key_value_heads"], model.layers[index].attention);
    for (const auto& [name, value] : settings.members()) {
      if (name != "head_dim" && name != "num_key_value_heads") value.refuse("cannot differ between layers");
    }
  }
}

// Each of the last layers reads the KV of the last one before them all that has its window.
void read_shared_kv(const Field& config, ModelSpec& model) {
  const Field count = config["num_kv_shared_layers"];
  const int layers = static_cast<int>(model.layers.size());
  const int first = layers - (count ? count.in_range(0, layers - 1) : 0);
  for (int index = first; index < layers; ++index) {
    LayerSpec& layer = model.layers[index];
    int owner = first - 1;
    while (owner >= 0 && model.layers[owner].attention.window != layer.attention.window) --owner;
    const auto heads = [](const LayerSpec& of) {
      return std::pair(of.attention.kv_heads, of.attention.head_dim);
    };
    if (owner < 0 || heads(model.layers[owner]) != heads(layer)) {
      count.refuse_value("no layer before them has KV for layer {}", index);
    }
    layer.attention.kv_layer = owner;
    if (config["use_double_wide_mlp"].value_or(false)) layer.mlp.size *= 2;
    for (const char* unused : {"k_proj", "v_proj", "k_norm"}) {
      model.tensors.harmless.insert(fmt::format(".layers.{}.self_attn.{}.weight", index, unused));
    }
  }
}

void describe_gemma4(const Field& config, ModelSpec& model) {
  model.name = "Gemma 4";
  model.scaled_layers = true;
  describe_gemma_layers(config, [](int layer) { return (layer + 1) % 6 != 0; }, model);
  model.layers.back().attention.window = 0;  // Whatever the config says, as in transformers.
  for (LayerSpec& layer : model.layers) {
    layer.attention.value_norm = true;
    layer.attention.scale = 1;
  }
  read_gemma4_heads(config, model);
  read_shared_kv(config, model);
  const Field ropes = rope_settings(with_default_rope(config, R"({
      "sliding_attention": {"rope_theta": 1e4},
      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})"));
  refuse_one_rope_for_all(ropes);
  read_gemma_ropes(config, ropes["full_attention"], ropes["sliding_attention"], model);
  if (config["model_type"] == "gemma4_unified_text") return;

  if (const Field size = config["hidden_size_per_layer_input"]; size && size != 0) {
    model.layer_input_size = size.in_range(2, kMaxWidth / static_cast<int>(model.layers.size()));
    if (model.layer_input_size % 2 != 0) size.refuse_value("must be even");
    config["vocab_size_per_layer_input"].refuse_unless(model.vocab_size, "must equal vocab_size");
  }
  if (!config["enable_moe_block"].value_or(false)) return;
  model.tensors.experts = {.router = "router.proj", .module = "experts"};
  const ExpertsSpec experts = read_experts(config, config["top_k_experts"], config["moe_intermediate_size"]);
  for (LayerSpec& layer : model.layers) layer.experts = experts;
}

void describe_gemma(const Field& config, ModelSpec& model) {
  (config["model_type"] == "gemma3_text" ? describe_gemma3 : describe_gemma4)(config, model);
}

}  // namespace

Family gemma() {
  constexpr const char* kGemma3 = R"({
      "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
      "tie_word_embeddings": true, "eos_token_id": 1, "query_pre_attn_scalar": 256, "sliding_window": 4096,
      "rope_theta": 1e6, "rope_local_base_freq": 1e4})";
  constexpr const char* kGemma4 = R"({
      "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
      "tie_word_embeddings": true, "eos_token_id": 1, "global_head_dim": 512, "sliding_window": 512,
      "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144})";
  constexpr const char* kUnified = R"({
      "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 262144,
      "tie_word_embeddings": true, "eos_token_id": 1, "global_head_dim": 512, "sliding_window": 1024})";
  constexpr const char* kWrapper = R"({"tie_word_embeddings": true})";
  return {{{"gemma3_text", "Gemma3ForCausalLM", kGemma3},
           {"gemma4_text", "Gemma4ForCausalLM", kGemma4},
           {"gemma4_unified_text", "Gemma4UnifiedForCausalLM", kUnified},
           {"gemma3", "Gemma3ForConditionalGeneration", kWrapper, "gemma3_text"},
           {"gemma4", "Gemma4ForConditionalGeneration", kWrapper, "gemma4_text"},
           {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", kWrapper, "gemma4_unified_text"}},
          describe_gemma};
}

}  // namespace quire::families
