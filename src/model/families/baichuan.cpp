#include "model/families.h"

namespace quire::families {
namespace {

// Baichuan's four models share a model_type, and only the Python code in their folders says which is which.
// The 13B ones have ALiBi, and no max_position_embeddings unless a trainer has added it. Version 2 has the
// larger vocabulary.
void describe_baichuan(const Field& config, ModelSpec& model) {
  constexpr int kWidthOf7B = 4096;
  constexpr int kWidthOf13B = 5120;
  constexpr int kVocabularyOfVersion2 = 125'696;
  const bool has_positions = config.json().contains("max_position_embeddings");
  const bool alibi = model.hidden_size == kWidthOf13B || (model.hidden_size != kWidthOf7B && !has_positions);
  model.tensors.qkv = {"self_attn.W_pack"};
  model.normalized_head = model.vocab_size >= kVocabularyOfVersion2;
  model.name = fmt::format("Baichuan {} with {}", model.normalized_head ? 2 : 1, alibi ? "ALiBi" : "RoPE");
  if (alibi || !has_positions) model.max_positions = config["model_max_length"].count(4096, kMaxPositions);
  if (alibi) return use_alibi(model);
  read_rope(config, model);
}

}  // namespace

Family baichuan() {
  return {{{"baichuan", "BaichuanForCausalLM", R"({"vocab_size": 64000, "eos_token_id": 2})"}},
          describe_baichuan};
}

}  // namespace quire::families
