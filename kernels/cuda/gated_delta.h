// The Gated DeltaNet of kernels/gated_delta.h, on a GPU, as three kernels.
//
//   convolve   A warp for each token and head leaves q, k, v and the gates in scratch memory, as floats. It
//              does so for the held tokens that a slice replays too.
//   scan       A block keeps 32 columns of one head's S in registers, and takes them through the tokens of
//              a slice. What a token reads from S replaces its v. For one sequence, 32 heads of 128 columns
//              fill an H100.
//   norm       A warp for each row and head writes `out`, and a slice's first row copies the inputs to hold.
//
// Slot      [value head][block of columns], in the order of the block's registers, and then the held rows:
//           q | k | v as in qkvz, and b | a.
// Races     Held rows are read by the first kernel and written by the last, where one thread has a column
//           through all the saves. A block's columns of S are its own.
// Bound by  the states' bytes in decode, multiply-adds in prefill. Reference: reference::gated_delta.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cuda/queue.h"
#include "kernels/cuda/sizes.h"
#include "kernels/held_ring.h"

namespace quire::cuda {

struct DeltaLayout {
  static constexpr int kBlockColumns = 32;
  static constexpr int kBandRows = 32;       // A slot has S in whole bands of rows.
  static constexpr int kPassChannels = 128;  // Of one head, that a warp convolves at a time.
  static constexpr int kScalarFloats = 8;    // After a head in scratch. It keeps the next on a sector's edge.

  GatedDeltaShape shape;
  int held_tokens = 0;

  constexpr HeldRing ring() const { return {shape.conv_taps, held_tokens}; }
  constexpr int column_blocks() const { return ceil_div(shape.value_dim, kBlockColumns); }
  constexpr int bands() const { return ceil_div(shape.key_dim, kBandRows); }
  constexpr int block_floats() const { return bands() * kBandRows * kBlockColumns; }
  constexpr std::int64_t state_bytes() const {
    return std::int64_t{4} * shape.value_heads * column_blocks() * block_floats();
  }
  constexpr int held_qkv_bytes() const { return 2 * padded(shape.conv_columns()); }
  constexpr int held_row_bytes() const { return held_qkv_bytes() + 4 * padded(2 * shape.value_heads); }
  constexpr std::int64_t slot_bytes() const {
    return state_bytes() + round_up(ring().rows() * held_row_bytes(), 128);
  }

  // A token in scratch: k | q | scalars for each key head, and then v | scalars for each value head.
  constexpr int padded_keys() const { return round_up(shape.key_dim, kPassChannels); }
  constexpr int padded_values() const { return column_blocks() * kBlockColumns; }
  constexpr int key_head_start(int head) const { return head * (2 * padded_keys() + kScalarFloats); }
  constexpr int value_head_start(int head) const {
    return key_head_start(shape.key_heads) + head * (padded_values() + kScalarFloats);
  }
  constexpr int token_floats() const { return value_head_start(shape.value_heads); }
  constexpr std::int64_t scratch_bytes(int rows, int slices) const {
    return (rows + std::int64_t{slices} * held_tokens) * token_floats() * 4;
  }
};

// One without tokens is padding.
struct DeltaSlice {
  SequenceSlice slice;
  StateSlice states;
  std::int32_t first_in_scratch = 0;  // Of its tokens, which start at states.from.
};

// Made once a step, for all layers. The kernels' grids follow from the sizes alone.
struct DeltaPlan {
  static constexpr std::int32_t kPadding = -1;

  std::span<DeltaSlice> slices;  // The longest first, so that it starts first.
  std::span<std::int32_t> slice_of_row;

  // What is left of both, which are in host memory, becomes padding.
  void fill(std::span<const SequenceSlice> step_slices, std::span<const StateSlice> states) const;
};

// One layer's operands, in device memory. Rows are padded.
struct DeltaOperands {
  DeltaLayout layout;
  ElementType type = ElementType::kBFloat16;  // Of qkvz and out.
  std::byte* slots = nullptr;
  std::int64_t slot_stride = 0;
  const void* qkvz = nullptr;
  const float* ba = nullptr;
  void* out = nullptr;
  const float* conv = nullptr;
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  const float* norm = nullptr;
  float epsilon = 0;
  float* scratch = nullptr;
};

// The plan is in device memory. A padding row touches no slot, and its row of `out` is left as it is.
[[nodiscard]] cudaError_t gated_delta(const DeltaOperands& operands, const DeltaPlan& plan, Queue queue);

}  // namespace quire::cuda
