#include "model/key_balance.h"

#include <algorithm>
#include <cmath>

namespace quire {
namespace {

// How far a channel strays from its bias. The error is nearly flat from 3 to 12, so a rough deviation serves.
constexpr float kDeviations = 5;

// The position that the gains suit best. Later keys drift further from their centres, and get coarser scales.
constexpr float kHorizon = 8192;

// Keeps the lowered queries within float16's normal range.
constexpr float kMaxGain = 256;

// Of a head's channels without their biases, if the inputs are uncorrelated.
float head_deviation(const Tensor& weight, int first_row, int rows, std::span<const float> norm_weight) {
  double squares = 0;
  for (std::size_t index = 0; const float element : floats_of(rows_of(weight, first_row, rows))) {
    const double term = norm_weight[index++ % norm_weight.size()] * element;
    squares += term * term;
  }
  return static_cast<float>(std::sqrt(squares / rows));
}

// Multiplies the `gains` of a KV head and of its queries. `reach` is the most that each pair of its channels
// comes to.
void level_pairs(const AttentionSpec& layer, int head, std::span<const float> reach, std::span<float> gains) {
  const int size = layer.head_dim;
  const int group = layer.query_heads / layer.kv_heads;
  const float farthest = std::ranges::max(reach);
  for (int channel = 0; channel < size; ++channel) {
    const float own = reach[channel % reach.size()];
    const float gain = own * kMaxGain > farthest ? farthest / own : kMaxGain;
    gains[(layer.query_heads + head) * size + channel] *= gain;
    for (int query = head * group; query < (head + 1) * group; ++query) gains[query * size + channel] /= gain;
  }
}

}  // namespace

KeyBalance balance_keys(const AttentionSpec& layer, const Tensor& key_weight,
                        std::span<const float> norm_weight, std::span<const float> qkv_bias) {
  const int size = layer.head_dim;
  const int pairs = size / 2;
  KeyBalance balance{std::vector<float>(qkv_bias.size(), 0), std::vector<float>(qkv_bias.size(), 1)};
  for (int head = 0; head < layer.kv_heads; ++head) {
    const int first = (layer.query_heads + head) * size;
    const float spread = kDeviations * head_deviation(key_weight, head * size, size, norm_weight);
    std::vector<float> reach(pairs);  // The most that either channel of a pair comes to.
    for (int pair = 0; pair < pairs; ++pair) {
      const int low = first + pair;
      const int high = low + pairs;
      const float angle = layer.positions.rope_frequencies[pair] * kHorizon;
      if (angle < 1) {
        // Turning the centre back multiplies it by RoPE's magnitude, which this undoes.
        for (const int channel : {low, high})
          balance.centre[channel] = qkv_bias[channel] / layer.positions.rope_magnitude_of(pair);
      }
      reach[pair] = std::hypot(qkv_bias[low], qkv_bias[high]) * std::min(angle, 1.0f) + spread;
    }
    level_pairs(layer, head, reach, balance.gain);
  }
  return balance;
}

void balance_qk_norm(const AttentionSpec& layer, std::span<float> gains) {
  const int pairs = layer.head_dim / 2;
  std::vector<float> reach(pairs);
  for (int head = 0; head < layer.kv_heads; ++head) {
    const std::span<const float> key = gains.subspan((layer.query_heads + head) * layer.head_dim);
    for (int pair = 0; pair < pairs; ++pair) reach[pair] = std::hypot(key[pair], key[pairs + pair]);
    level_pairs(layer, head, reach, gains);
  }
}

}  // namespace quire
