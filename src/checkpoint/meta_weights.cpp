#include <algorithm>
#include <array>
#include <optional>

#include "checkpoint/meta.h"
#include "checkpoint/tensor_table.h"
#include "checkpoint/torch_file.h"

namespace quire {
namespace {

constexpr std::uint64_t kMaxShards = 100;  // Their numbers have two digits.
constexpr const char* kEmbedding = "tok_embeddings.weight";
constexpr const char* kFinalNorm = "norm.weight";

struct Mapping {
  std::string_view meta_name;
  std::string_view name;
  std::optional<Split> split;  // Without one, each shard has the whole tensor.
};

constexpr std::array<Mapping, 3> kModelMappings = {
    {{kEmbedding, "model.embed_tokens.weight", Split::kColumns},
     {kFinalNorm, "model.norm.weight"},
     {"output.weight", "lm_head.weight", Split::kRows}}};

// These follow "layers.N." and "model.layers.N.".
constexpr std::array<Mapping, 9> kLayerMappings = {
    {{"attention_norm.weight", "input_layernorm.weight"},
     {"attention.wq.weight", "self_attn.q_proj.weight", Split::kRows},
     {"attention.wk.weight", "self_attn.k_proj.weight", Split::kRows},
     {"attention.wv.weight", "self_attn.v_proj.weight", Split::kRows},
     {"attention.wo.weight", "self_attn.o_proj.weight", Split::kColumns},
     {"ffn_norm.weight", "post_attention_layernorm.weight"},
     {"feed_forward.w1.weight", "mlp.gate_proj.weight", Split::kRows},
     {"feed_forward.w3.weight", "mlp.up_proj.weight", Split::kRows},
     {"feed_forward.w2.weight", "mlp.down_proj.weight", Split::kColumns}}};

// An unknown tensor keeps its name, and so is reported as unread.
std::pair<std::string, std::optional<Split>> translate(const std::string& meta_name) {
  constexpr std::string_view kLayers = "layers.";
  const bool in_layer = meta_name.starts_with(kLayers);
  const std::size_t start = in_layer ? meta_name.find('.', kLayers.size()) + 1 : 0;
  for (const Mapping& mapping : in_layer ? std::span<const Mapping>(kLayerMappings) : kModelMappings) {
    if (mapping.meta_name != meta_name.substr(start)) continue;
    return {fmt::format("{}{}{}", in_layer ? "model." : "", meta_name.substr(0, start), mapping.name),
            mapping.split};
  }
  return {meta_name, std::nullopt};
}

const StoredTensor& find(const StoredTensors& shard, const std::string& name) {
  const auto found = shard.find(name);
  if (found != shard.end()) return found->second;
  fail("{}: tensor {} is missing", shard.begin()->second.file->path().string(), name);
}

}  // namespace

// A shard has all the rows of the embedding and its share of the columns, but the whole of each norm.
MetaShards describe_meta_shards(const std::filesystem::path& folder) {
  const StoredTensors first = list_torch_tensors(folder / kMetaFirstShard);
  const Sizes& embedding = find(first, kEmbedding).shape;
  const Sizes& norm = find(first, kFinalNorm).shape;
  const std::uint64_t count =
      embedding.size() == 2 && norm.size() == 1 && embedding[1] > 0 ? norm[0] / embedding[1] : 0;
  if (count < 1 || count > kMaxShards || embedding[0] < 1) {
    fail("{}: the shapes of {} and {} are not those of a Llama", (folder / kMetaFirstShard).string(),
         kEmbedding, kFinalNorm);
  }
  MetaShards shards{.vocab_size = embedding[0]};
  for (std::uint64_t i = 0; i < count; ++i) shards.files.push_back(fmt::format("consolidated.{:02}.pth", i));
  return shards;
}

std::unique_ptr<Weights> open_meta_weights(const std::filesystem::path& folder) {
  std::vector<StoredTensors> shards;
  for (const std::string& file : describe_meta_shards(folder).files) {
    shards.push_back(list_torch_tensors(folder / file));
  }
  auto table = std::make_unique<TensorTable>(folder / kMetaFirstShard, kMetaConfig);
  for (const auto& [meta_name, first] : shards.front()) {
    if (meta_name.ends_with("rope.freqs") || meta_name.ends_with("inv_freq")) continue;
    const auto [name, split] = translate(meta_name);
    std::vector<StoredTensor> pieces{first};
    for (std::size_t i = 1; split && i < shards.size(); ++i) pieces.push_back(find(shards[i], meta_name));
    table->add(name, std::move(pieces), split.value_or(Split::kRows));
  }
  return table;
}

}  // namespace quire
