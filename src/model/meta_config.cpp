#include "model/meta_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/field.h"
#include "base/files.h"
#include "checkpoint/meta.h"
#include "kernels/attention.h"
#include "model/positions.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr int kLlama2Vocabulary = 32000;
constexpr int kLlama3Vocabulary = 128256;
constexpr Token kEosToken = 2;
constexpr float kLlama2Theta = 10000;

// params.json seldom gives the context.
constexpr int kLlama1Context = 2048;
constexpr int kLlama2Context = 4096;
constexpr int kCodeLlamaContext = 16384;

constexpr std::array<std::string_view, 12> kKnownKeys = {
    "dim",        "ffn_dim_multiplier", "max_batch_size", "max_seq_len", "multiple_of",     "n_heads",
    "n_kv_heads", "n_layers",           "norm_eps",       "rope_theta",  "use_scaled_rope", "vocab_size"};

// Others use these file names too. Llama 3's folder holds neither its RoPE scaling nor its special tokens.
void refuse_other_models(const fs::path& folder, const Field& file) {
  if (file["use_scaled_rope"].value_or(false) || file["vocab_size"] == kLlama3Vocabulary) {
    fail("{}: this is Llama 3 in Meta's original form; use its Hugging Face form, which has a config.json",
         folder.string());
  }
  for (const auto& [key, value] : file.members()) {
    if (!value || std::ranges::count(kKnownKeys, key) > 0) continue;
    fail(
        "{}: {:.120?} is not a setting of Llama 2; use the model's Hugging Face form, which has a "
        "config.json",
        (folder / kMetaConfig).string(), key);
  }
}

// Meta's rule. It rounds down twice, so the multiplier must stay a double.
int mlp_size(const Field& file, int hidden_size) {
  constexpr const char* kKey = "ffn_dim_multiplier";
  const double multiplier = file[kKey].positive(1) == 1 ? 1 : file[kKey].json().get<double>();
  const int multiple = file["multiple_of"].count(256, kMaxWidth);
  const int plain_size = 8 * hidden_size / 3;
  const double size = multiple * std::ceil(std::floor(multiplier * plain_size) / multiple);
  if (size < 1 || size > kMaxWidth) file[kKey].refuse_value("the MLP's size must be 1 to {}", kMaxWidth);
  return static_cast<int>(size);
}

// -1 leaves it to the tokenizer, which the embedding matches. Random weights need no more than a likely size.
int vocab_size(const fs::path& folder, const Field& file) {
  if (file["vocab_size"] && file["vocab_size"] != -1) {
    return file["vocab_size"].count(0, kMaxVocabulary);
  }
  if (!is_present(folder / kMetaFirstShard)) return kLlama2Vocabulary;
  const std::uint64_t rows = describe_meta_shards(folder).vocab_size;
  if (rows > kMaxVocabulary) {
    fail("{}: the embedding has {} rows, and the limit is {}", (folder / kMetaFirstShard).string(), rows,
         kMaxVocabulary);
  }
  return static_cast<int>(rows);
}

// Its 65B has the epsilon of Llama 2, but no grouped heads. The file of its 7B equals that of Llama 2 7B
// Chat.
bool could_be_llama1(const ModelSpec& model) {
  constexpr int kWidthOf65B = 8192;
  const AttentionSpec& heads = model.layers.front().attention;
  return heads.kv_heads == heads.query_heads &&
         (model.norm_epsilon == 1e-6f || model.hidden_size == kWidthOf65B);
}

}  // namespace

ModelSpec read_meta_config(const fs::path& folder) {
  const Field file = read_json_file(folder / kMetaConfig);
  refuse_other_models(folder, file);

  ModelSpec model{.name = "Llama"};
  AttentionSpec heads;
  model.hidden_size = file["dim"].in_range(1, kMaxWidth);
  const int layers = file["n_layers"].in_range(1, kMaxLayers);
  heads.query_heads = file["n_heads"].in_range(1, kMaxHeads);
  heads.kv_heads = file["n_kv_heads"].count(heads.query_heads, kMaxHeads);
  if (heads.query_heads % heads.kv_heads != 0) {
    file["n_kv_heads"].refuse_value("must divide n_heads, {}", heads.query_heads);
  }
  heads.head_dim = model.hidden_size / heads.query_heads;
  if (model.hidden_size % (2 * heads.query_heads) != 0 || heads.head_dim > kMaxHeadDim) {
    file["n_heads"].refuse_value("must split dim, {}, into heads of an even size up to {}", model.hidden_size,
                                 kMaxHeadDim);
  }
  model.layers.assign(layers, {heads, {mlp_size(file, model.hidden_size)}});
  model.vocab_size = vocab_size(folder, file);
  model.norm_epsilon = file["norm_eps"].positive(1e-5);
  model.declared_type = ElementType::kBFloat16;
  if (kEosToken < model.vocab_size) model.eos_tokens = {kEosToken};

  const bool is_code_llama = file["rope_theta"].positive(kLlama2Theta) > kLlama2Theta;
  model.max_positions =
      file["max_seq_len"].count(is_code_llama ? kCodeLlamaContext : kLlama2Context, kMaxPositions);
  if (!file["max_seq_len"] && !is_code_llama && could_be_llama1(model)) {
    model.sure_positions = kLlama1Context;
    model.beyond_sure = fmt::format(
        "These files may be Llama 1's; if they are Llama 2's, give --max-model-len {}", model.max_positions);
  }
  read_rope(file, model);
  model.adapter_tensors = model.tensors;
  model.tensors.interleaved_rope = true;
  return model;
}

}  // namespace quire
