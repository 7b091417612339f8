#include "checkpoint/model_config.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/field.h"
#include "base/files.h"
#include "checkpoint/families.h"
#include "checkpoint/meta.h"
#include "kernels/attention.h"

namespace quire {
namespace {

void refuse_other_arithmetic(const Field& file) {
  if (file["hidden_act"] != "swish") file["hidden_act"].refuse_unless("silu", "only \"silu\" is supported");
  file["is_causal"].refuse_unless(true, "only causal attention is supported");
  for (const char* key : {"quantization_config", "quantization"}) {
    if (!file[key]) continue;
    (file[key].json().contains("quant_method") ? file[key]["quant_method"] : file[key])
        .refuse_value(
            "only checkpoints in float32, float16 or bfloat16 are supported, which --quantization int8 or "
            "int4 shrinks as they load");
  }
}

ElementType read_declared_type(const Field& file) {
  const char* key = file["dtype"] ? "dtype" : "torch_dtype";
  for (const ElementType type : {ElementType::kBFloat16, ElementType::kFloat16}) {
    if (file[key] == name_of(type)) return type;
  }
  file[key].refuse_unless("float32", "only float32, float16 and bfloat16 are supported");
  return ElementType::kFloat32;
}

// An id outside the vocabulary, such as -1 for "none", can never be drawn and is left out.
void add_end_tokens(const Field& file, ModelConfig& config) {
  // The library iterates over a number as over a list of one, and over null as over an empty one.
  for (const Json& id : file["eos_token_id"].json()) {
    if (!id.is_number_integer()) file["eos_token_id"].refuse_value("must be a token id or a list of them");
    // The library would compare an id from 2^63 on as a negative one.
    if (std::cmp_less(id.get<std::uint64_t>(), config.vocab_size)) config.end_tokens.push_back(id);
  }
}

// The family's default counts only if neither file names any.
void read_end_tokens(const std::filesystem::path& folder, const Field& written, const Field& file,
                     ModelConfig& config) {
  add_end_tokens(written, config);
  if (const auto path = folder / "generation_config.json"; is_present(path)) {
    add_end_tokens(read_json_file(path), config);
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
  const Field written = read_json_file(folder / "config.json");
  const Family& family = family_of(written);
  const Field file = written.with_defaults(Json::parse(family.defaults));
  refuse_other_arithmetic(file);

  ModelConfig config;
  config.vocab_size = file["vocab_size"].count(32000, kMaxVocabulary);
  config.hidden_size = file["hidden_size"].count(4096, kMaxWidth);
  config.mlp_size = file["intermediate_size"].count(11008, kMaxWidth);
  config.layers = file["num_hidden_layers"].count(32, kMaxLayers);
  config.query_heads = file["num_attention_heads"].count(32, kMaxHeads);
  config.kv_heads = file["num_key_value_heads"].count(config.query_heads, kMaxHeads);
  if (config.query_heads % config.kv_heads != 0) {
    file["num_key_value_heads"].refuse_value("must divide num_attention_heads, {}", config.query_heads);
  }
  if (!file["head_dim"] && config.hidden_size % config.query_heads != 0) {
    file["num_attention_heads"].refuse_value("must divide hidden_size, {}", config.hidden_size);
  }
  config.head_dim = file["head_dim"].count(config.hidden_size / config.query_heads, kMaxWidth);
  if (config.head_dim % 2 != 0 || config.head_dim > kMaxHeadDim) {
    fail("{}: the head size is {}, but must be even and at most {}", (folder / "config.json").string(),
         config.head_dim, kMaxHeadDim);
  }
  config.max_positions = file["max_position_embeddings"].count(2048, kMaxPositions);
  config.rms_norm_epsilon = file["rms_norm_eps"].positive(1e-6);
  config.tied_embeddings = file["tie_word_embeddings"].value_or(false);
  config.declared_type = read_declared_type(file);
  family.describe(file, config);
  read_end_tokens(folder, written, file, config);
  return config;
}

}  // namespace quire
