// Where a model's adapters go: what build() knows of them, and what reading one needs.
#pragma once

#include <vector>

#include "backend/program.h"
#include "model/tensor_layout.h"
#include "model/tensors.h"

namespace quire {

// The weights of one op::Lora.
struct AdapterTarget {
  // The whole matrix that it adapts, as transformers has it. Each part is named by its module, without the
  // model's prefix, as in "layers.0.self_attn.q_proj".
  TensorSource source;
  WeightId a = 0;
  WeightId b = 0;
  WeightId ranks = 0;
};

// They are the same for every shard.
struct AdapterTargets {
  std::vector<AdapterTarget> ops;  // None if the model has no slots, or is an encoder.
  TensorLayout names;              // transformers'.
  ElementType type = ElementType::kFloat32;
  int max_rank = 0;

  int slot_rank() const { return round_up(max_rank, kLoraRankUnit); }  // op::Lora's R.
};

}  // namespace quire
