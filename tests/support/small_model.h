// Models that are written as a ModelSpec and get random weights.
#pragma once

#include <cmath>

#include "model/build.h"

namespace quire {

// RoPE's frequencies halve from pair to pair.
inline LayerSpec small_layer(int query_heads, int kv_heads, int head_dim, int mlp_size, int window = 0) {
  LayerSpec layer{{query_heads, kv_heads, head_dim, window}, {mlp_size}};
  for (int i = 0; i < head_dim / 2; ++i)
    layer.attention.positions.rope_frequencies.push_back(std::pow(0.5f, i));
  return layer;
}

inline ModelSpec small_model(int vocab_size, int hidden_size, std::vector<LayerSpec> layers) {
  return {.vocab_size = vocab_size,
          .hidden_size = hidden_size,
          .norm_epsilon = 1e-5f,
          .layers = std::move(layers),
          .tied_embeddings = true};
}

// As for CUDA.
inline BuiltModel build_in_float16(const ModelSpec& model, BuildOptions options = {.page_tokens = 16}) {
  options.precision.dtype = ElementType::kFloat16;
  options.precision.rounds_weights = true;
  return build(model, *dummy_weights(ElementType::kFloat16), options);
}

}  // namespace quire
