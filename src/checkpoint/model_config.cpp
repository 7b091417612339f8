#include "checkpoint/model_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/settings.h"
#include "kernels/attention.h"

namespace quire {
namespace {

using nlohmann::json;

void refuse_other_models(const Settings& file) {
  if (file["model_type"] != "llama") file.refuse("model_type", "only \"llama\" is supported");
  // The earliest conversions spell the class in Meta's way.
  if (file["architectures"] != json::array({"LLaMAForCausalLM"})) {
    file.require("architectures", json::array({"LlamaForCausalLM"}), "only LlamaForCausalLM is supported");
  }
  if (file["hidden_act"] != "swish") file.require("hidden_act", "silu", "only \"silu\" is supported");
  file.require("mlp_bias", false, "only attention may have biases");
  for (const char* key : {"quantization_config", "quantization"}) {
    file.require(key, nullptr, "only checkpoints in float32, float16 or bfloat16 are supported");
  }
}

// Llama 3.1's rule: long waves are slowed by the factor, short ones stay, and those between are blended.
void scale_as_llama3(const Settings& file, const Settings& rope, ModelConfig& config) {
  constexpr const char* kTrainedKey = "original_max_position_embeddings";
  const float trained =
      file.count(kTrainedKey, rope.count(kTrainedKey, config.max_positions, kMaxPositions), kMaxPositions);
  const float factor = rope.positive("factor");
  const float low = rope.positive("low_freq_factor");
  const float high = rope.positive("high_freq_factor");
  if (high < low) rope.refuse("high_freq_factor", "must be at least low_freq_factor");
  for (float& frequency : config.rope_frequencies) {
    // PyTorch divides a number by a tensor through the reciprocal, which decides the last bit.
    const float wavelength = 1 / frequency * (2 * std::numbers::pi_v<float>);
    if (wavelength >= trained / low) {
      frequency /= factor;
    } else if (wavelength >= trained / high) {
      const float blend = (1 / wavelength * trained - low) / (high - low);
      frequency = (1 - blend) * frequency / factor + blend * frequency;
    }
  }
}

// The arithmetic is in float, as transformers' is: late in a long context, the last bit shows in the angle.
void read_rope(const Settings& file, ModelConfig& config) {
  const Settings rope = file.section(file["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling");
  for (const Settings* settings : {&file, &rope}) {
    settings->require("partial_rotary_factor", 1, "only RoPE over the whole head is supported");
  }
  const float theta = rope.positive("rope_theta", file.positive("rope_theta", 10000));
  for (int i = 0; i < config.head_dim; i += 2) {
    config.rope_frequencies.push_back(1 / std::pow(theta, static_cast<float>(i) / config.head_dim));
  }

  const char* type_key = rope["rope_type"].is_null() ? "type" : "rope_type";
  if (rope[type_key] == "linear") {
    const float factor = rope.positive("factor");
    for (float& frequency : config.rope_frequencies) frequency /= factor;
    // As in vLLM, the declared length is the one before scaling.
    config.max_positions = std::clamp<double>(double{factor} * config.max_positions, 1, kMaxPositions);
  } else if (rope[type_key] == "llama3") {
    scale_as_llama3(file, rope, config);
  } else {
    rope.require(type_key, "default", "only the RoPE types default, linear and llama3 are supported");
  }
}

ElementType read_declared_type(const Settings& file) {
  const char* key = file["dtype"].is_null() ? "torch_dtype" : "dtype";
  for (const ElementType type : {ElementType::kBFloat16, ElementType::kFloat16}) {
    if (file[key] == name_of(type)) return type;
  }
  file.require(key, "float32", "only float32, float16 and bfloat16 are supported");
  return ElementType::kFloat32;
}

// An id outside the vocabulary, such as -1 for "none", can never be drawn and is left out.
void add_end_tokens(const Settings& file, ModelConfig& config) {
  // The library iterates over a number as over a list of one, and over null as over an empty one.
  for (const json& id : file["eos_token_id"]) {
    if (!id.is_number_integer()) file.refuse("eos_token_id", "must be a token id or a list of them");
    if (id.is_number_unsigned() && id < config.vocab_size) config.end_tokens.push_back(id);
  }
}

void read_end_tokens(const std::filesystem::path& folder, const Settings& file, ModelConfig& config) {
  add_end_tokens(file, config);
  if (const auto path = folder / "generation_config.json"; is_present(path)) {
    add_end_tokens(Settings(path), config);
  }
  std::vector<Token>& tokens = config.end_tokens;
  if (tokens.empty() && !file.mentions("eos_token_id") && config.vocab_size > 2) tokens = {2};
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
}

}  // namespace

// The fallbacks are those of transformers' LlamaConfig.
ModelConfig read_model_config(const std::filesystem::path& folder) {
  const Settings file(folder / "config.json");
  refuse_other_models(file);

  ModelConfig config;
  config.vocab_size = file.count("vocab_size", 32000, kMaxVocabulary);
  config.hidden_size = file.count("hidden_size", 4096, kMaxWidth);
  config.mlp_size = file.count("intermediate_size", 11008, kMaxWidth);
  config.layers = file.count("num_hidden_layers", 32, kMaxLayers);
  config.query_heads = file.count("num_attention_heads", 32, kMaxHeads);
  config.kv_heads = file.count("num_key_value_heads", config.query_heads, kMaxHeads);
  if (config.query_heads % config.kv_heads != 0) {
    file.refuse("num_key_value_heads",
                fmt::format("must divide num_attention_heads, {}", config.query_heads));
  }
  if (file["head_dim"].is_null() && config.hidden_size % config.query_heads != 0) {
    file.refuse("num_attention_heads", fmt::format("must divide hidden_size, {}", config.hidden_size));
  }
  config.head_dim = file.count("head_dim", config.hidden_size / config.query_heads, kMaxWidth);
  if (config.head_dim % 2 != 0 || config.head_dim > kMaxHeadDim) {
    fail("{}: the head size is {}, but must be even and at most {}", (folder / "config.json").string(),
         config.head_dim, kMaxHeadDim);
  }
  config.max_positions = file.count("max_position_embeddings", 2048, kMaxPositions);
  config.rms_norm_epsilon = file.positive("rms_norm_eps", 1e-6);
  config.tied_embeddings = file.flag("tie_word_embeddings");
  config.attention_bias = file.flag("attention_bias");
  config.declared_type = read_declared_type(file);
  read_rope(file, config);
  read_end_tokens(folder, file, config);
  return config;
}

}  // namespace quire
