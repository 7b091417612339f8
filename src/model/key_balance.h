// An int8 cache has one scale for a token's key in a head. A bias of hundreds in a few channels would set it,
// and leave the other channels a step or two. In FP8, its own channels' rounding would drown the others. Two
// changes prevent that, and neither changes the attention:
//
// - Where RoPE rotates a bias only slowly, its value at position 0 is taken from every rotated key. That
//   moves all of a query's scores alike, which the softmax ignores.
// - Each pair of key channels is raised to the size of its head's largest, and the queries' are lowered.
#pragma once

#include <span>
#include <vector>

#include "checkpoint/weights.h"
#include "model/spec.h"

namespace quire {

// For each column of qkv, as in kernels/bias.h.
struct KeyBalance {
  std::vector<float> centre;
  std::vector<float> gain;
};

// A layer's keys are key_weight * (normalized input * norm_weight) + their part of qkv_bias.
KeyBalance balance_keys(const AttentionSpec& layer, const Tensor& key_weight,
                        std::span<const float> norm_weight, std::span<const float> qkv_bias);

// Keys that have a norm get their sizes from its weight, so the second change goes into that.
void balance_qk_norm(const AttentionSpec& layer, std::span<float> gains);

}  // namespace quire
