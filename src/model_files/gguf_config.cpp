// Where a file is silent, the values are those that llama.cpp assumes for its architecture.
#include "model_files/gguf_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "model_files/gguf_vocabulary.h"

namespace quire {
namespace {

// These only keep the arithmetic here in range. The families have the real limits.
constexpr int kMostBlocks = 1 << 12;
constexpr int kLargestSize = 1 << 28;

constexpr float kUsualBase = 10000;
constexpr const char* kSliding = "sliding_attention";
constexpr const char* kFull = "full_attention";

// They say nothing that the other keys and the tensors do not, or nothing of a text's logits.
constexpr std::array kIdleKeys{
    "vocab_size",        "tensor_data_layout",      "use_parallel_residual",
    "pooling_type",      "rope.scaling.finetuned",  "rope.scaling.original_context_length",
    "expert_used_count", "expert_group_used_count", "attention.layer_norm_epsilon"};

class ConfigWriter {
 public:
  explicit ConfigWriter(const GgufFile& file) : file_(&file), metadata_(file.metadata()) {}

  Json write() && {
    using Describe = void (ConfigWriter::*)();
    static const std::map<std::string, Describe> kArchitectures{
        {"baichuan", &ConfigWriter::baichuan}, {"chatglm", &ConfigWriter::chatglm},
        {"gemma3", &ConfigWriter::gemma3},     {"gemma4", &ConfigWriter::gemma4},
        {"gpt-oss", &ConfigWriter::gpt_oss},   {"llama", &ConfigWriter::llama},
        {"mistral3", &ConfigWriter::mistral3}, {"phi3", &ConfigWriter::phi3},
        {"qwen2", &ConfigWriter::qwen},        {"qwen3", &ConfigWriter::qwen},
        {"qwen3moe", &ConfigWriter::qwen3moe}, {"qwen3next", &ConfigWriter::qwen3next},
        {"qwen35", &ConfigWriter::qwen35},     {"qwen35moe", &ConfigWriter::qwen35moe},
        {"smollm3", &ConfigWriter::smollm3}};
    metadata_["general.type"].refuse_unless("model", "only a model can be run");
    const Field architecture = metadata_["general.architecture"];
    architecture_ = architecture.as<std::string>();
    if (!kArchitectures.contains(architecture_)) {
      architecture.refuse_value("only {} are supported", fmt::join(std::views::keys(kArchitectures), ", "));
    }
    write_sizes();
    (this->*kArchitectures.at(architecture_))();
    refuse_unread_keys();
    return std::move(config_);
  }

 private:
  Field key(std::string_view name) const { return metadata_[fmt::format("{}.{}", architecture_, name)]; }
  static int size_in(const Field& value) { return value.in_range(1, kLargestSize); }
  int size(std::string_view name) const { return size_in(key(name)); }

  bool has_tensor(int layer, std::string_view name) const {
    return file_->tensors().contains(fmt::format("blk.{}.{}", layer, name));
  }

  bool any_layer_has(std::string_view name) const {
    return std::ranges::any_of(std::views::iota(0, layers_),
                               [&](int layer) { return has_tensor(layer, name); });
  }

  // A key has one value for all layers, or a list.
  Field of_layer(std::string_view name, int layer) const {
    Field value = key(name);
    if (!value.json().is_array()) return value;
    if (std::ssize(value.json()) < layers_)
      value.refuse_value("must have an entry for each of {} layers", layers_);
    return value.item(layer);
  }

  // Only Gemma 4's sizes may differ between layers.
  Field of_all_layers(std::string_view name) const {
    for (int layer = 1; layer < layers_ && architecture_ != "gemma4"; ++layer) {
      if (of_layer(name, layer) != of_layer(name, 0).json())
        key(name).refuse_value("must be alike in all layers");
    }
    return of_layer(name, 0);
  }

  // From a list of flags, or from a period that ends with the one layer of full attention.
  Json layer_types(const Field& pattern, int usual_period, const char* type) const {
    Json types = Json::array();
    for (int layer = 0; layer < layers_; ++layer) {
      const bool matches = pattern.json().is_array()
                               ? is_set(pattern, layer)
                               : (layer + 1) % pattern.count(usual_period, kMostBlocks) != 0;
      types.push_back(matches ? type : kFull);
    }
    return types;
  }

  bool is_set(const Field& flags, int layer) const {
    if (std::ssize(flags.items()) < layers_)
      flags.refuse_value("must have an entry for each of {} layers", layers_);
    const Field flag = flags.item(layer);
    return flag.json().is_boolean() ? flag.as<bool>() : flag.in_range(0, 1) == 1;
  }

  // Empty if the tensor is absent, or if the file ends before it, which opening the weights reports.
  std::vector<float> rope_factors(const std::string& name, int pairs) const {
    const auto found = file_->tensors().find(name);
    if (found == file_->tensors().end()) return {};
    const GgufTensor& tensor = found->second;
    const std::string where = fmt::format("{}: tensor {}", tensor.file->path().string(), name);
    if (tensor.type != 0 || tensor.elements() != static_cast<std::uint64_t>(pairs) || pairs > kMostBlocks) {
      fail("{} must be in F32, with a factor for each of the {} rotated pairs", where, pairs);
    }
    std::vector<float> factors(pairs);
    const auto bytes = static_cast<ssize_t>(pairs * sizeof(float));
    const ssize_t count = pread(tensor.file->number(), factors.data(), bytes, tensor.offset);
    tensor.file->check(count >= 0);
    if (count < bytes) return {};
    if (!std::ranges::all_of(factors, [](float factor) { return factor > 0 && std::isfinite(factor); })) {
      fail("{} has a factor that is no positive number", where);
    }
    return factors;
  }

  [[noreturn]] void refuse_rope_factors(std::string_view cause) const {
    fail("{}: tensor rope_freqs.weight is not supported {}", file_->path().string(), cause);
  }

  void write_sizes() {
    const int blocks = key("block_count").in_range(1, kMostBlocks);
    const Field draft_blocks = key("nextn_predict_layers");
    layers_ = blocks - (draft_blocks ? draft_blocks.in_range(0, blocks - 1) : 0);
    const int hidden = size("embedding_length");
    const int heads = size_in(of_all_layers("attention.head_count"));
    head_dim_ = key("attention.key_length").count(hidden / heads, kLargestSize);
    key("attention.value_length").refuse_unless(head_dim_, "must equal the length of a key");
    key("attention.causal").refuse_unless(true, "only causal attention is supported");
    const GgufVocabulary vocabulary(*file_);
    config_ = {{"_name_or_path", metadata_["general.name"].json()},
               {"dtype", "bfloat16"},
               {"vocab_size", vocabulary.size() > 0 ? vocabulary.size() : size("vocab_size")},
               {"eos_token_id", vocabulary.eos_tokens()},
               {"hidden_size", hidden},
               {"num_hidden_layers", layers_},
               {"num_attention_heads", heads},
               {"num_key_value_heads", of_all_layers("attention.head_count_kv").count(heads, kLargestSize)},
               {"head_dim", head_dim_},
               {"intermediate_size", of_all_layers("feed_forward_length").unless(0).json()},
               {"max_position_embeddings", size("context_length")},
               {"rms_norm_eps", key("attention.layer_norm_rms_epsilon").positive()},
               {"tie_word_embeddings", !file_->tensors().contains("output.weight")},
               {"attention_bias", any_layer_has("attn_q.bias") || any_layer_has("attn_qkv.bias")},
               {"sliding_window", nullptr}};
  }

  Json yarn(float factor) const {
    Json rope = {{"rope_type", "yarn"},
                 {"factor", factor},
                 {"original_max_position_embeddings", trained_positions()},
                 {"truncate", key("rope.scaling.yarn_truncate").value_or(architecture_ != "gpt-oss")},
                 {"beta_fast", key("rope.scaling.yarn_beta_fast").json()},
                 {"beta_slow", key("rope.scaling.yarn_beta_slow").json()}};
    key("rope.scaling.yarn_ext_factor").refuse_unless(1, "only 1 is supported");
    if (const Field rate = key("rope.scaling.yarn_log_multiplier").unless(0)) {
      rope.update({{"mscale", 1}, {"mscale_all_dim", rate.positive()}});
    }
    // The converter writes two settings here: transformers' attention_factor, which replaces YaRN's growth,
    // and vLLM's attn_factor, which is given to take that growth back.
    if (const Field given = key("rope.scaling.yarn_attn_factor")) {
      rope["attention_factor"] = given.positive() * (given.positive() < 1 ? 1 + 0.1 * std::log(factor) : 1);
    }
    return rope;
  }

  int trained_positions() const {
    return key("rope.scaling.original_context_length").count(size("context_length"), kLargestSize);
  }

  int rotated_channels() const { return key("rope.dimension_count").count(head_dim_, head_dim_); }

  // Without the tensors of factors.
  Json scaled_rope() const {
    const Field type = key("rope.scaling.type");
    const float old_factor = key("rope.scale_linear").unless(0).positive(1);
    const float factor = key("rope.scaling.factor").unless(0).positive(old_factor);
    Json rope = {{"rope_type", "default"}};
    if (type == "yarn") {
      rope = yarn(factor);
    } else if (type != "none") {
      type.refuse_unless("linear", "only none, linear and yarn are supported");
      if (factor != 1) rope = {{"rope_type", "linear"}, {"factor", factor}};
    }
    rope["rope_theta"] = key("rope.freq_base").positive(kUsualBase);
    return rope;
  }

  // Llama 3's scaling comes as a divisor for each pair, which is LongRoPE within its trained context.
  Json rope() const {
    Json settings = scaled_rope();
    const std::vector<float> divisors = rope_factors("rope_freqs.weight", rotated_channels() / 2);
    if (!divisors.empty()) {
      if (settings["rope_type"] != "default") refuse_rope_factors("beside another scaling of RoPE");
      settings.update({{"rope_type", "longrope"}, {"short_factor", divisors}, {"attention_factor", 1}});
    }
    settings["partial_rotary_factor"] = static_cast<double>(rotated_channels()) / head_dim_;
    return settings;
  }

  void write_type(const char* model_type) {
    config_["model_type"] = model_type;
    config_["rope_parameters"] = rope();
  }

  void write_window() { config_["sliding_window"] = key("attention.sliding_window").unless(0).json(); }

  void write_experts() {
    key("expert_gating_func").refuse_unless(1, "only softmax, which is 1, is supported");
    key("expert_group_count").unless(0).refuse_unless(1, "groups of experts are not supported");
    key("expert_weights_scale").unless(0).refuse_unless(1, "only 1 is supported");
    key("expert_weights_norm").refuse_unless(true, "the chosen experts' weights must be normalized");
    config_["num_experts"] = size("expert_count");
    config_["num_experts_per_tok"] = size_in(of_all_layers("expert_used_count"));
    config_["norm_topk_prob"] = true;
  }

  int expert_size() const { return size_in(of_all_layers("expert_feed_forward_length")); }

  // Mistral and Mixtral too.
  void llama() {
    write_window();
    write_type(config_["sliding_window"].is_null() ? "llama" : "mistral");
    if (!key("expert_count").unless(0)) return;
    config_["model_type"] = "mixtral";
    write_experts();
  }

  void mistral3() {
    const Field growth = key("attention.temperature_scale").unless(0);
    write_window();
    write_type(growth ? "ministral3" : "mistral");
    if (!growth) return;
    config_["rope_parameters"].update({{"llama_4_scaling_beta", growth.as<float>()},
                                       {"original_max_position_embeddings", trained_positions()}});
  }

  void smollm3() {
    write_type("smollm3");
    const Field pattern = key("attention.rope_pattern");
    for (int layer = 0; pattern && layer < layers_; ++layer) {
      config_["no_rope_layers"].push_back(is_set(pattern, layer) ? 1 : 0);
    }
  }

  void baichuan() {
    write_type("baichuan");
    config_["model_max_length"] = size("context_length");
  }

  // The architecture "glm4" is the later GLM-4-0414, which has more norms.
  void chatglm() { write_type("glm"); }

  void phi3() {
    write_window();
    config_["model_type"] = "phi3";
    config_["original_max_position_embeddings"] = trained_positions();
    Json& settings = config_["rope_parameters"] = rope();
    const std::vector<float> factors = rope_factors("rope_factors_short.weight", rotated_channels() / 2);
    const std::vector<float> long_factors = rope_factors("rope_factors_long.weight", rotated_channels() / 2);
    const Field magnitude = key("rope.scaling.attn_factor");
    if (!magnitude && factors.empty() && long_factors.empty()) return;
    for (const char* name : {"rope_factors_short.weight", "rope_factors_long.weight"}) {
      if (!file_->tensors().contains(name)) fail("{}: tensor {} is missing", file_->path().string(), name);
    }
    if (factors.empty() || long_factors.empty()) return;
    settings.update({{"rope_type", "longrope"},
                     {"short_factor", factors},
                     {"long_factor", long_factors},
                     {"attention_factor", magnitude.positive(1)}});
  }

  void gpt_oss() {
    write_type("gpt_oss");
    write_window();
    write_experts();
    config_["intermediate_size"] = expert_size();
    config_["layer_types"] = layer_types(key("attention.sliding_window_pattern"), 2, kSliding);
    key("rope.freq_base_swa").refuse_unless(key("rope.freq_base").json(), "all layers must have one RoPE");
  }

  void qwen() { write_type(architecture_.c_str()); }

  void qwen3moe() {
    write_type("qwen3_moe");
    write_experts();
    config_["moe_intermediate_size"] = expert_size();
  }

  void qwen35() {
    write_type("qwen3_5_text");
    key("rope.dimension_sections");  // For text, M-RoPE is plain RoPE.
    const int value_heads = size("ssm.time_step_rank");
    const Field inner = key("ssm.inner_size");
    if (size_in(inner) % value_heads != 0) inner.refuse_value("must be a multiple of {} heads", value_heads);
    const Field interval = key("full_attention_interval");
    const Field flags = key("attention.recurrent_layers");
    config_.update({{"layer_types", layer_types(flags ? flags : interval, 4, "linear_attention")},
                    {"linear_conv_kernel_dim", size("ssm.conv_kernel")},
                    {"linear_num_key_heads", size("ssm.group_count")},
                    {"linear_key_head_dim", size("ssm.state_size")},
                    {"linear_num_value_heads", value_heads},
                    {"linear_value_head_dim", size_in(inner) / value_heads}});
  }

  void qwen35moe() {
    qwen35();
    write_experts();
    config_.update({{"model_type", "qwen3_5_moe_text"},
                    {"moe_intermediate_size", expert_size()},
                    {"shared_expert_intermediate_size", size("expert_shared_feed_forward_length")}});
  }

  void qwen3next() {
    qwen35moe();
    config_["model_type"] = "qwen3_next";
  }

  void write_gemma(const char* model_type, Json full_rope) {
    const Field window = key("attention.sliding_window").unless(0);
    const Json windowed_rope = {{"rope_theta", key("rope.freq_base_swa").positive(kUsualBase)}};
    config_.update(
        {{"model_type", model_type},
         {"sliding_window", window.count(1, kLargestSize)},
         {"layer_types", layer_types(key("attention.sliding_window_pattern"), window ? 6 : 1, kSliding)},
         {"final_logit_softcapping", key("final_logit_softcapping").unless(0).json()},
         {"rope_parameters", {{kFull, std::move(full_rope)}, {kSliding, windowed_rope}}}});
  }

  // No file has the scale of the scores, and only the 27B's is not the usual one.
  void gemma3() {
    constexpr int kLayersOf27B = 62;
    write_gemma("gemma3_text", rope());
    config_["query_pre_attn_scalar"] =
        layers_ == kLayersOf27B ? size("embedding_length") / config_["num_attention_heads"].get<int>()
                                : head_dim_;
  }

  // The pairs that "proportional" RoPE leaves alone have a huge divisor.
  Json gemma4_rope() const {
    key("rope.dimension_count").refuse_unless(head_dim_, "must be the size of a head");
    Json settings = scaled_rope();
    const std::vector<float> divisors = rope_factors("rope_freqs.weight", head_dim_ / 2);
    if (!file_->tensors().contains("rope_freqs.weight")) {
      fail("{}: tensor rope_freqs.weight is missing", file_->path().string());
    }
    if (divisors.empty()) return settings;
    const auto still = std::ranges::find_if(divisors, [](float divisor) { return divisor != 1; });
    if (settings["rope_type"] != "default" ||
        std::any_of(still, divisors.end(), [](float divisor) { return divisor < 1e20f; })) {
      refuse_rope_factors("unless it only stops the last pairs from rotating");
    }
    settings.update(
        {{"rope_type", "proportional"},
         {"partial_rotary_factor", 2.0 * static_cast<double>(still - divisors.begin()) / head_dim_}});
    return settings;
  }

  void gemma4() {
    write_gemma("gemma4_text", gemma4_rope());
    const int windowed_head_dim = size("attention.key_length_swa");
    for (const char* name : {"attention.value_length_swa", "rope.dimension_count_swa"}) {
      key(name).refuse_unless(windowed_head_dim, "must equal the length of a key");
    }
    bool values_are_keys = false;
    for (int layer = 0; layer < layers_; ++layer) {
      config_["per_layer_config"][std::to_string(layer)] = {
          {"head_dim", config_["layer_types"][layer] == kSliding ? windowed_head_dim : head_dim_},
          {"num_key_value_heads", size_in(of_layer("attention.head_count_kv", layer))}};
      values_are_keys |= config_["layer_types"][layer] == kFull && has_tensor(layer, "attn_k.weight") &&
                         !has_tensor(layer, "attn_v.weight");
    }
    const bool widens = of_layer("feed_forward_length", layers_ - 1) != config_["intermediate_size"];
    config_.update({{"attention_k_eq_v", values_are_keys},
                    {"num_kv_shared_layers", key("attention.shared_kv_layers").json()},
                    {"use_double_wide_mlp", widens},
                    {"hidden_size_per_layer_input", key("embedding_length_per_layer_input").value_or(0)},
                    {"vocab_size_per_layer_input", config_["vocab_size"]}});
    if (!key("expert_count").unless(0)) return;
    write_experts();
    config_.update({{"enable_moe_block", true},
                    {"top_k_experts", config_["num_experts_per_tok"]},
                    {"moe_intermediate_size", expert_size()}});
  }

  // 0 is how a file says that it lacks a feature. Prism's weights need their inputs transformed.
  void refuse_unread_keys() const {
    for (const char* name : kIdleKeys) key(name);
    for (const auto& [name, value] : metadata_.members()) {
      const bool matters = name.starts_with(architecture_ + '.') || name.starts_with("prism.");
      if (!matters || value.was_read() || value == 0) continue;
      if (name.ends_with(".rope.scaling.attn_factor") && value == 1) continue;
      value.refuse_value("this setting is not supported");
    }
  }

  const GgufFile* file_;
  Field metadata_;
  std::string architecture_;
  int layers_ = 0;  // Without those that draft.
  int head_dim_ = 0;
  Json config_;
};

}  // namespace

Json gguf_config(const GgufFile& file) { return ConfigWriter(file).write(); }

Json gguf_generation_config(const GgufFile& file) {
  Json config = Json::object();
  for (const auto& [name, key] :
       {std::pair("temperature", "temp"), std::pair("top_k", "top_k"), std::pair("top_p", "top_p"),
        std::pair("min_p", "min_p"), std::pair("repetition_penalty", "penalty_repeat")}) {
    config[name] = file.metadata()[fmt::format("general.sampling.{}", key)].json();
  }
  return config;
}

}  // namespace quire
