// How a checkpoint names and stores a model's weights, by default as transformers' Llama does.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/weights.h"

namespace quire {

// An expert's matrices follow `module` and its number. Or else two tensors, gate_up_proj and down_proj,
// follow `module` and stack those of all experts.
struct ExpertLayout {
  std::string router = "mlp.gate";
  std::string module = "mlp.experts";
  std::vector<std::string> gate_and_up{"gate_proj", "up_proj"};
  std::string down = "down_proj";
  bool transposed = false;  // A stack is [expert][input][output], and gate and up outputs alternate.
};

// ".weight" or ".bias" follows each name. Tensors that only one family has are named where they are used.
struct TensorLayout {
  std::string prefix = "model.";  // Of all but the LM head.
  std::string lm_head = "lm_head";

  // A model without a head, or in a wrapper, has the prefix under which `landmark` is found.
  std::vector<std::string> other_prefixes{"", "model.language_model.", "language_model.model."};
  std::string landmark = "norm.weight";

  // These follow "layers.", a layer's number and a dot. A list of one name has all its parts in one tensor.
  std::string attention_norm = "input_layernorm";
  std::vector<std::string> qkv{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string mlp_norm = "post_attention_layernorm";
  std::vector<std::string> gate_and_up{"mlp.gate_proj", "mlp.up_proj"};
  ExpertLayout experts;

  float norm_offset = 0;          // Is added to the stored weights of norms.
  bool interleaved_rope = false;  // Channel 2i of a head rotates with channel 2i + 1.
  int rotated_channels = 0;       // Unless 0, RoPE takes only so many of a head's first channels.
  bool packed_delta = false;      // Gated DeltaNet's projections are two tensors, by key head.

  std::set<std::string> other_heads;  // Modules for another task than the model is run for.

  // How the names end of tensors that a checkpoint may hold besides, as they have no part in its logits.
  // A value head is what reinforcement learning leaves beside the LM head.
  std::set<std::string> harmless{"v_head.summary.weight", "v_head.summary.bias"};
};

// With the prefixes under which `weights` has the text model.
TensorLayout locate_text_model(TensorLayout layout, const Weights& weights);

struct UnreadTensors {
  std::set<std::string> skipped_modules;  // Towers for images and sound, and heads that draft.
  std::vector<std::string> unexplained;
};

UnreadTensors sort_unread(const TensorLayout& layout, const std::vector<std::string>& names);

}  // namespace quire
