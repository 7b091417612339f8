#include "checkpoint/families.h"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "checkpoint/positions.h"

namespace quire {
namespace {

void describe_llama(const Field& file, ModelConfig& config) {
  file["mlp_bias"].refuse_unless(false, "only attention may have biases");
  config.qkv_bias = config.output_bias = file["attention_bias"].value_or(false);
  read_rope(file, config);
}

void describe_mistral(const Field& file, ModelConfig& config) {
  config.name = "Mistral";
  read_rope(file, config);
  read_windows(file, file["sliding_window"].count(0, kMaxPositions), /*full_layers=*/0, config);
}

void read_qwen_positions(const Field& file, ModelConfig& config) {
  read_rope(file, config);
  if (!file["use_sliding_window"].value_or(false)) return read_windows(file, 0, config.layers, config);
  const int full_layers =
      file["max_window_layers"] == 0 ? 0 : file["max_window_layers"].count(28, kMaxLayers);
  read_windows(file, file["sliding_window"].count(0, kMaxPositions), full_layers, config);
}

void describe_qwen2(const Field& file, ModelConfig& config) {
  config.name = "Qwen2";
  config.qkv_bias = true;
  read_qwen_positions(file, config);
}

void describe_qwen3(const Field& file, ModelConfig& config) {
  config.name = "Qwen3";
  config.qkv_bias = config.output_bias = file["attention_bias"].value_or(false);
  config.head_norm = true;
  read_qwen_positions(file, config);
}

void describe_glm(const Field& file, ModelConfig& config) {
  config.name = "GLM-4";
  config.qkv_bias = file["attention_bias"].value_or(false);
  config.packed_gate_and_up = true;
  config.interleaved_rope = true;
  read_rope(file, config);
}

// Baichuan's four models share a model_type, and only the Python code in their folders says which is which.
// The 13B ones have ALiBi, and no max_position_embeddings unless a trainer has added it. Version 2 has the
// larger vocabulary.
void describe_baichuan(const Field& file, ModelConfig& config) {
  constexpr int kWidthOf7B = 4096;
  constexpr int kWidthOf13B = 5120;
  constexpr int kVocabularyOfVersion2 = 125'696;
  const bool has_positions = file.json().contains("max_position_embeddings");
  const bool alibi =
      config.hidden_size == kWidthOf13B || (config.hidden_size != kWidthOf7B && !has_positions);
  config.packed_qkv = true;
  config.normalized_head = config.vocab_size >= kVocabularyOfVersion2;
  config.name = fmt::format("Baichuan {} with {}", config.normalized_head ? 2 : 1, alibi ? "ALiBi" : "RoPE");
  if (alibi || !has_positions) config.max_positions = file["model_max_length"].count(4096, kMaxPositions);
  if (alibi) return use_alibi(config);
  read_rope(file, config);
}

constexpr const char* kMistralDefaults = R"({
    "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "sliding_window": 4096, "eos_token_id": 2})";

constexpr std::array kFamilies = {
    Family{"llama", "LlamaForCausalLM", R"({"eos_token_id": 2})", describe_llama},
    Family{"mistral", "MistralForCausalLM", kMistralDefaults, describe_mistral},
    Family{"ministral", "MinistralForCausalLM", kMistralDefaults, describe_mistral},
    Family{"qwen2", "Qwen2ForCausalLM", R"({
        "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "sliding_window": 4096})",
           describe_qwen2},
    Family{"qwen3", "Qwen3ForCausalLM", R"({
        "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
        "max_position_embeddings": 32768, "sliding_window": 4096})",
           describe_qwen3},
    Family{"glm", "GlmForCausalLM", R"({
        "vocab_size": 151552, "intermediate_size": 13696, "num_hidden_layers": 40, "num_key_value_heads": 2,
        "head_dim": 128, "max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7, "attention_bias": true,
        "partial_rotary_factor": 0.5, "eos_token_id": [151329, 151336, 151338]})",
           describe_glm},
    Family{"baichuan", "BaichuanForCausalLM", R"({"vocab_size": 64000, "eos_token_id": 2})",
           describe_baichuan},
};

}  // namespace

const Family& family_of(const Field& file) {
  const auto* family = std::ranges::find_if(
      kFamilies, [&](const Family& one) { return file["model_type"] == one.model_type; });
  if (family == kFamilies.end()) {
    std::array<std::string_view, kFamilies.size()> types;
    std::ranges::transform(kFamilies, types.begin(), &Family::model_type);
    const char* hint =
        file["model_type"] == "chatglm" ? "; for GLM-4, take its repository that ends in -hf" : "";
    file["model_type"].refuse_value("only {} are supported{}", fmt::join(types, ", "), hint);
  }
  for (const Json& name : file["architectures"].json()) {
    if (!name.is_string() ||
        strcasecmp(name.get_ref<const std::string&>().c_str(), family->architecture) != 0) {
      file["architectures"].refuse_value("only {} is supported", family->architecture);
    }
  }
  return *family;
}

}  // namespace quire
