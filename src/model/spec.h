// A model as data. A family (family.h) makes one from config.json, and build() makes a Program of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/program.h"
#include "base/token.h"

namespace quire {

// Each is several times what any published model has, and keeps a row's length within an int.
inline constexpr int kMaxVocabulary = 1 << 22;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxPositions = 1 << 26;

struct AttentionSpec {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;  // The tokens that a token sees, or 0 for all.
  PositionEncoding positions;
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;  // RMSNorm of each query and key head, before RoPE.

  bool operator==(const AttentionSpec&) const = default;
};

// With SwiGLU.
struct MlpSpec {
  int size = 0;

  bool operator==(const MlpSpec&) const = default;
};

// Each half adds to the residual what it makes of the residual's RMSNorm.
struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;

  bool operator==(const LayerSpec&) const = default;
};

// How a checkpoint stores the weights, by default as transformers' Llama does. ".weight" or ".bias" follows
// each name.
struct TensorLayout {
  std::string embedding = "model.embed_tokens";
  std::string final_norm = "model.norm";
  std::string lm_head = "lm_head";

  // These follow `layers`, a layer's number and a dot. A list of one name has all its parts in one tensor.
  std::string layers = "model.layers.";
  std::string attention_norm = "input_layernorm";
  std::vector<std::string> qkv{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::vector<std::string> qk_norm{"self_attn.q_norm", "self_attn.k_norm"};
  std::string attention_out = "self_attn.o_proj";
  std::string mlp_norm = "post_attention_layernorm";
  std::vector<std::string> gate_and_up{"mlp.gate_proj", "mlp.up_proj"};
  std::string down = "mlp.down_proj";

  bool interleaved_rope = false;  // Channel 2i of a head rotates with channel 2i + 1.

  // How the names end of tensors that a checkpoint may hold besides, as they have no part in its logits.
  // A value head is what reinforcement learning leaves beside the LM head.
  std::vector<std::string> harmless{"v_head.summary.weight", "v_head.summary.bias"};
};

struct ModelSpec {
  std::string name;  // Of its family, for the log.
  int vocab_size = 0;
  int hidden_size = 0;
  float norm_epsilon = 0;
  std::vector<LayerSpec> layers;
  bool tied_embeddings = false;
  bool normalized_head = false;  // The LM head's rows are divided by their lengths.
  TensorLayout tensors;

  int max_positions = 0;
  // Fewer, if the files could also be those of a model with a shorter context.
  std::optional<int> sure_positions;
  ElementType declared_type = ElementType::kFloat32;  // What config.json says. Weight files know better.
  std::vector<Token> eos_tokens;
};

}  // namespace quire
