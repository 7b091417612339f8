// The Gated DeltaNet of kernels/gated_delta.h, on the CPU.
//
// Tasks     One for each slice and value head, from the convolution to the gated norm, so a layer is one
//           hand-off between threads. If that would leave threads idle, a head's columns of S are cut into
//           parts, and a second hand-off does what needs them all.
// Slot      [value head][held rows | S]. A held row is q | k | v | b | a. S is in blocks of columns that fit
//           the L1 cache, each [key_dim][two vectors].
// Races     Each value head holds its own copy of q and k, so no two tasks touch the same bytes to write.
// Bound by  the states' bytes in decode, multiply-adds in prefill. Reference: reference::gated_delta.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/rows.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/held_ring.h"

namespace quire::cpu {

// In floats. Each size is whole cache lines.
struct DeltaLayout {
  // The tokens that a block of S goes through while it is in the L1 cache.
  static constexpr int kRunTokens = 32;

  static constexpr int kColumnUnit = 2 * kStripColumns;

  GatedDeltaShape shape;
  int held_tokens = 0;

  constexpr HeldRing ring() const { return {shape.conv_taps, held_tokens}; }
  constexpr int padded_keys() const { return round_up(shape.key_dim, kStripColumns); }
  constexpr int padded_values() const { return round_up(shape.value_dim, kColumnUnit); }
  constexpr int column_units() const { return padded_values() / kColumnUnit; }
  constexpr int held_row_floats() const {
    return round_up(2 * shape.key_dim + shape.value_dim + 2, kStripColumns);
  }
  constexpr int held_floats() const { return ring().rows() * held_row_floats(); }
  constexpr int state_floats() const { return padded_keys() * padded_values(); }
  constexpr int head_floats() const { return held_floats() + state_floats(); }
  constexpr std::int64_t slot_floats() const { return std::int64_t{shape.value_heads} * head_floats(); }

  // A thread's scratch is an S and rows of q | k | v: the taps, and then a run with the tokens before it.
  constexpr int token_floats() const { return 2 * padded_keys() + padded_values(); }
  constexpr int scratch_floats() const {
    return state_floats() + (2 * shape.conv_taps - 1 + kRunTokens) * token_floats();
  }
};

// One layer's operands.
struct GatedDelta {
  DeltaLayout layout;
  std::span<const SequenceSlice> slices;
  std::span<const StateSlice> states;
  float* slots = nullptr;
  std::int64_t slot_stride = 0;
  Rows qkvz;
  Rows ba;
  Rows out;
  const float* conv = nullptr;
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  const float* norm = nullptr;
  float epsilon = 0;
  int parts = 1;  // Of each head, at most layout.column_units(). They move no bit.

  int heads() const { return static_cast<int>(slices.size()) * layout.shape.value_heads; }
};

// The number of parts that lets `threads` finish first.
int count_delta_parts(const DeltaLayout& layout, std::span<const SequenceSlice> slices, int threads);

// `scratch` has layout.scratch_floats() for each of the pool's threads.
void run_gated_delta(const GatedDelta& delta, float* scratch, ThreadPool& pool);

}  // namespace quire::cpu
