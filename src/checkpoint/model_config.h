#pragma once

#include <filesystem>
#include <vector>

#include "kernels/element.h"
#include "quire/engine.h"

namespace quire {

// Each is several times what any published model has, and keeps a row's length within an int.
inline constexpr int kMaxVocabulary = 1 << 22;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxPositions = 1 << 26;

// A Llama's shape and constants, checked: whatever the executor would get wrong is refused on reading.
struct ModelConfig {
  int vocab_size = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int layers = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  float rms_norm_epsilon = 0;
  std::vector<float> rope_frequencies;  // head_dim / 2 angles per position, scaling included.
  bool interleaved_rope = false;        // The checkpoint turns channel 2i of a head with 2i + 1.
  bool tied_embeddings = false;
  bool attention_bias = false;                        // In the Q, K, V and output projections.
  ElementType declared_type = ElementType::kFloat32;  // What config.json says; weight files know better.
  std::vector<Token> end_tokens;
};

// Reads config.json, and generation_config.json if there is one.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace quire
