#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "kernels/element.h"

namespace quire {

// Each is several times what any published model has, and keeps a row's length within an int.
inline constexpr int kMaxVocabulary = 1 << 22;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxPositions = 1 << 26;

// A model's shape and constants, checked: whatever the executor would get wrong is refused on reading.
struct ModelConfig {
  std::string name = "Llama";  // Of its family, for the log.
  int vocab_size = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int layers = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  std::optional<int>
      sure_positions;  // Fewer, if the files could also be those of a model with a shorter context.
  float rms_norm_epsilon = 0;

  std::vector<float>
      rope_frequencies;             // head_dim / 2 angles per position, scaling included. 0 turns nothing.
  float rope_magnitude = 1;         // Multiplies the pairs that turn.
  bool interleaved_rope = false;    // The checkpoint turns channel 2i of a head with 2i + 1.
  std::vector<float> alibi_slopes;  // Empty, or one for each query head.
  std::vector<int> windows;         // Empty, or the tokens that each layer sees: 0 is all of them.

  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;  // Of attention.
  bool head_norm = false;    // RMSNorm of each query and key head, before RoPE.
  bool packed_qkv = false;   // In one tensor.
  bool packed_gate_and_up = false;
  bool normalized_head = false;  // Its rows are divided by their lengths.

  ElementType declared_type = ElementType::kFloat32;  // What config.json says; weight files know better.
  std::vector<Token> end_tokens;

  // How the names end of tensors that a checkpoint may hold besides, as they have no part in its logits.
  // A value head is what reinforcement learning leaves beside the LM head.
  std::vector<std::string_view> harmless_tensors{"v_head.summary.weight", "v_head.summary.bias"};

  float rope_magnitude_of(std::size_t pair) const { return rope_frequencies[pair] == 0 ? 1 : rope_magnitude; }
};

// Reads config.json, and generation_config.json if there is one.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace quire
