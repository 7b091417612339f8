#include "checkpoint/model_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/families.h"
#include "checkpoint/meta.h"
#include "checkpoint/settings.h"
#include "kernels/attention.h"

namespace quire {
namespace {

using nlohmann::json;

void refuse_other_arithmetic(const Settings& file) {
  if (file["hidden_act"] != "swish") file.require("hidden_act", "silu", "only \"silu\" is supported");
  file.require("is_causal", true, "only causal attention is supported");
  for (const char* key : {"quantization_config", "quantization"}) {
    if (file[key].is_null()) continue;
    const bool has_method = file[key].contains("quant_method");
    (has_method ? file.section(key) : file)
        .refuse(
            has_method ? "quant_method" : key,
            "only checkpoints in float32, float16 or bfloat16 are supported, which --quantization int8 or "
            "int4 shrinks as they load");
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
    // The library would compare an id from 2^63 on as a negative one.
    if (std::cmp_less(id.get<std::uint64_t>(), config.vocab_size)) config.end_tokens.push_back(id);
  }
}

// The family's default counts only if neither file names any.
void read_end_tokens(const std::filesystem::path& folder, const Settings& written, const Settings& file,
                     ModelConfig& config) {
  add_end_tokens(written, config);
  if (const auto path = folder / "generation_config.json"; is_present(path)) {
    add_end_tokens(Settings(path), config);
  }
  std::vector<Token>& tokens = config.end_tokens;
  if (tokens.empty()) add_end_tokens(file, config);
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
}

}  // namespace

// The fallbacks are those of transformers' LlamaConfig.
ModelConfig read_model_config(const std::filesystem::path& folder) {
  if (is_meta_folder(folder)) return read_meta_config(folder);
  const Settings written(folder / "config.json");
  const Family& family = family_of(written);
  const Settings file = written.with_defaults(json::parse(family.defaults));
  refuse_other_arithmetic(file);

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
  config.declared_type = read_declared_type(file);
  family.describe(file, config);
  read_end_tokens(folder, written, file, config);
  return config;
}

}  // namespace quire
