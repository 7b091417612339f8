// What every implementation of Gated DeltaNet is given.
//
//   qkvz    [token][q: key_heads * key_dim | k: the same | v: value_heads * value_dim | z: the same]
//   ba      [token][b: value_heads | a: value_heads], in float32
//   conv    [tap][conv_columns()]; the last tap is the token's own
//   out     [token][value_heads][value_dim]
//
// q, k and v pass a causal convolution, channel by channel, and then SiLU. Each head of q and k is divided by
// sqrt(its sum of squares + 1e-6), and q also by sqrt(key_dim). Value head h uses key head h / group(), and
// has a float32 state S [key_dim][value_dim], which starts as zeros. For each token in turn:
//
//   S *= exp(-exp(a_log[h]) * softplus(a + dt_bias[h]))
//   S += k * transpose(sigmoid(b) * (v - transpose(S) * k))
//   out = RMSNorm(transpose(S) * q) * norm * silu(z)
//
// Slots     A state cannot be rewound, and a step's last tokens may be taken back, as rejected drafts are.
//           So a slot has S as it is before some position p, and holds the inputs (q, k, v, b, a) of the
//           tokens from p - (conv_taps - 1) on, up to `held_tokens` beyond p.
//           A slice first replays the held tokens that lie before it, and so can start at any position from
//           p to their end.
// Promises  Prefill runs this same recurrence. A row's bits depend only on its own sequence's tokens: not on
//           the batch, the chunking, or where states were saved.
#pragma once

#include <cstdint>

namespace quire {

inline constexpr int kMaxDeltaHeadDim = 256;
inline constexpr int kMaxConvTaps = 8;

struct GatedDeltaShape {
  int key_heads = 0;  // It divides value_heads.
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int conv_taps = 0;

  constexpr int group() const { return value_heads / key_heads; }
  constexpr int key_columns() const { return key_heads * key_dim; }
  constexpr int out_columns() const { return value_heads * value_dim; }
  constexpr int conv_columns() const { return 2 * key_columns() + out_columns(); }
  constexpr int qkvz_columns() const { return conv_columns() + out_columns(); }
  bool operator==(const GatedDeltaShape&) const = default;
};

// A slot, and the position that its S stands before.
struct StatePlace {
  static constexpr std::int32_t kNoSlot = -1;

  std::int32_t slot = kNoSlot;
  std::int32_t position = 0;
};

// What a SequenceSlice does with states.
struct StateSlice {
  static constexpr int kMaxSaves = 3;

  // With no slot, the slice starts at position 0. Several slices may start from a slot that none saves to.
  StatePlace from;

  // Each position is from `from`'s to the slice's end, and they do not descend. A save holds the tokens up to
  // the slice's end, or as many as fit. The last may overwrite `from`. Those that have no slot come last.
  StatePlace saves[kMaxSaves];
};

}  // namespace quire
