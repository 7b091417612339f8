// An int8 cache has one scale for a token's key in a head. A bias of hundreds in a few channels would set it,
// and leave the other channels a step or two. Two changes prevent that, and neither changes the attention:
//
// - Where RoPE turns a bias only slowly, its value at position 0 is taken from every rotated key. That moves
//   all of a query's scores alike, which the softmax ignores.
// - Each pair of key channels is raised to the size of its head's largest, and the queries' are lowered.
#pragma once

#include <span>
#include <vector>

#include "checkpoint/model_config.h"
#include "checkpoint/weights.h"

namespace quire {

// For each column of qkv, as in kernels/bias.h.
struct KeyBalance {
  std::vector<float> centre;
  std::vector<float> gain;
};

// A layer's keys are key_weight * (normalized input * norm_gain) + their part of qkv_bias.
KeyBalance balance_keys(const ModelConfig& config, const Tensor& key_weight, std::span<const float> norm_gain,
                        std::span<const float> qkv_bias);

// Keys that have a norm get their sizes from its gains, so the second change goes into those.
void balance_head_norm(const ModelConfig& config, std::span<float> gains);

}  // namespace quire
