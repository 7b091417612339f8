// The kernels of Gated DeltaNet that work row by row, before and after the scan. A warp takes one head.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/gated_delta.h"

namespace quire::cuda {

inline constexpr int kDeltaRowWarps = 4;
inline constexpr int kDeltaRowThreads = kDeltaRowWarps * kWarpThreads;

// The scalars after a head in scratch. q and k keep their lengths there, and the scales make up for that.
struct alignas(16) KeyScalars {
  float q_scale;
  float k_scale;
  float q_dot_k;
};

struct alignas(8) ValueScalars {
  float decay;
  float beta;
};

// Where a slice's tokens are.
struct SliceTokens {
  const DeltaOperands& delta;
  const DeltaSlice& planned;

  __device__ std::byte* held_row(int slot, int position) const {
    return delta.slots + slot * delta.slot_stride + delta.layout.state_bytes() +
           delta.layout.ring().row_of(position) * delta.layout.held_row_bytes();
  }

  __device__ bool is_held(int position) const { return position < planned.slice.first_position; }
  __device__ std::int64_t row_of(int position) const {
    return planned.slice.first_row + position - planned.slice.first_position;
  }

  template <typename T>
  __device__ const T* qkv(int position) const {
    if (is_held(position)) return reinterpret_cast<const T*>(held_row(planned.states.from.slot, position));
    return static_cast<const T*>(delta.qkvz) + row_of(position) * padded(delta.layout.shape.qkvz_columns());
  }

  __device__ const float* ba(int position) const {
    if (!is_held(position)) return delta.ba + row_of(position) * padded(2 * delta.layout.shape.value_heads);
    return reinterpret_cast<const float*>(held_row(planned.states.from.slot, position) +
                                          delta.layout.held_qkv_bytes());
  }

  __device__ float* in_scratch(int position) const {
    const std::int64_t token = planned.first_in_scratch + position - planned.states.from.position;
    return delta.scratch + token * delta.layout.token_floats();
  }
};

__device__ inline int lane_of_thread() { return threadIdx.x % kWarpThreads; }
__device__ inline int head_of_warp() { return blockIdx.y * kDeltaRowWarps + threadIdx.x / kWarpThreads; }

__device__ inline DeltaSlice slice_of_block_ahead(const DeltaSlice* slices,
                                                  const std::int32_t* slice_of_row) {
  const int index = load_ahead(slice_of_row + blockIdx.x);
  return index == DeltaPlan::kPadding ? DeltaSlice() : load_ahead(slices + index);
}

inline constexpr int kLaneChannels = DeltaLayout::kPassChannels / kWarpThreads;

// A lane gets every 32nd of `count` channels from `column` on, and zeros beyond them. With two parts, those
// are of q and of k. A decode waits for this, so the loads of four taps are all in flight at once.
template <typename T, int kParts>
__device__ void convolve_channels(const SliceTokens& tokens, int position, int column, int count,
                                  float (&sums)[kParts][kLaneChannels]) {
  constexpr int kTaps = 4;
  const GatedDeltaShape& shape = tokens.delta.layout.shape;
  const int taps = min(shape.conv_taps, position + 1);
  column += lane_of_thread();
  count -= lane_of_thread();
  for (int first_age = 0; first_age < taps; first_age += kTaps) {
    const T* rows[kTaps];
#pragma unroll
    for (int i = 0; i < kTaps; ++i) rows[i] = tokens.qkv<T>(position - min(first_age + i, taps - 1)) + column;
    T inputs[kTaps][kParts * kLaneChannels];
    float weights[kTaps][kParts * kLaneChannels];
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      const int tap = max(shape.conv_taps - 1 - first_age - i, 0);
      const float* const tap_weights = tokens.delta.conv + tap * shape.conv_columns() + column;
#pragma unroll
      for (int j = 0; j < kParts * kLaneChannels; ++j) {
        const int channel = j % kLaneChannels * kWarpThreads;
        const int offset = j / kLaneChannels * shape.key_columns() + channel;
        const bool exists = first_age + i < taps && channel < count;
        inputs[i][j] = exists ? rows[i][offset] : T{};
        weights[i][j] = exists ? tap_weights[offset] : 0;
      }
    }
#pragma unroll
    for (int j = 0; j < kParts * kLaneChannels; ++j) {
      float& sum = sums[j / kLaneChannels][j % kLaneChannels];
#pragma unroll
      for (int i = 0; i < kTaps; ++i) sum = fmaf(static_cast<float>(inputs[i][j]), weights[i][j], sum);
    }
  }
  for (auto& part : sums) {
    for (float& sum : part) sum = times_sigmoid(sum, sum);
  }
}

template <typename T>
__device__ void convolve_key_head(const SliceTokens& tokens, int position, int head) {
  const DeltaLayout& layout = tokens.delta.layout;
  const int size = layout.shape.key_dim;
  float* const to = tokens.in_scratch(position) + layout.key_head_start(head);
  float q_squares = 0;
  float k_squares = 0;
  float q_dot_k = 0;
  for (int first = 0; first < size; first += DeltaLayout::kPassChannels) {
    float qk[2][kLaneChannels] = {};
    convolve_channels<T>(tokens, position, head * size + first, size - first, qk);
#pragma unroll
    for (int j = 0; j < kLaneChannels; ++j) {
      const int channel = first + j * kWarpThreads + lane_of_thread();
      const float q = to[layout.padded_keys() + channel] = qk[0][j];
      const float k = to[channel] = qk[1][j];
      q_squares = fmaf(q, q, q_squares);
      k_squares = fmaf(k, k, k_squares);
      q_dot_k = fmaf(q, k, q_dot_k);
    }
  }
  const KeyScalars scalars{rsqrtf((sum_warp(q_squares) + 1e-6f) * size), rsqrtf(sum_warp(k_squares) + 1e-6f),
                           sum_warp(q_dot_k)};
  if (lane_of_thread() == 0) *reinterpret_cast<KeyScalars*>(to + 2 * layout.padded_keys()) = scalars;
}

template <typename T>
__device__ void convolve_value_head(const SliceTokens& tokens, int position, int head) {
  const DeltaLayout& layout = tokens.delta.layout;
  const int size = layout.shape.value_dim;
  float* const to = tokens.in_scratch(position) + layout.value_head_start(head);
  const float* const ba = tokens.ba(position);
  const float b = ba[head];
  const float a = ba[layout.shape.value_heads + head];
  const float dt_bias = tokens.delta.dt_bias[head];
  const float a_log = tokens.delta.a_log[head];
  for (int first = 0; first < size; first += DeltaLayout::kPassChannels) {
    float v[1][kLaneChannels] = {};
    convolve_channels<T>(tokens, position, 2 * layout.shape.key_columns() + head * size + first, size - first,
                         v);
#pragma unroll
    for (int j = 0; j < kLaneChannels; ++j) {
      const int channel = first + j * kWarpThreads + lane_of_thread();
      if (channel < layout.padded_values()) to[channel] = v[0][j];
    }
  }
  // The decay is near 1 in a head that remembers, where a fast exponential's error would add up.
  const float step = a + dt_bias;
  const ValueScalars scalars{expf(-expf(a_log) * (step > 20 ? step : log1pf(expf(step)))),
                             times_sigmoid(1, b)};
  if (lane_of_thread() == 0) *reinterpret_cast<ValueScalars*>(to + layout.padded_values()) = scalars;
}

// The grid is (row, key heads and then value heads). A slice's rows share out the tokens that it replays.
template <typename T>
__global__ void __launch_bounds__(kDeltaRowThreads)
    delta_convolve(const DeltaOperands delta, const DeltaSlice* slices, const std::int32_t* slice_of_row) {
  let_next_kernel_start();
  const DeltaSlice planned = slice_of_block_ahead(slices, slice_of_row);
  wait_for_previous_kernel();
  const GatedDeltaShape& shape = delta.layout.shape;
  const SequenceSlice& slice = planned.slice;
  const int head = head_of_warp();
  if (slice.tokens == 0 || head >= shape.key_heads + shape.value_heads) return;
  const int own = slice.first_position + static_cast<int>(blockIdx.x) - slice.first_row;
  for (int position = own; position >= planned.states.from.position; position -= slice.tokens) {
    if (head < shape.key_heads) {
      convolve_key_head<T>({delta, planned}, position, head);
    } else {
      convolve_value_head<T>({delta, planned}, position, head - shape.key_heads);
    }
  }
}

template <typename T>
__device__ void norm_and_gate(const SliceTokens& tokens, int position, int head) {
  constexpr int kMost = kMaxDeltaHeadDim / kWarpThreads;
  const DeltaOperands& delta = tokens.delta;
  const GatedDeltaShape& shape = delta.layout.shape;
  const float* const read = tokens.in_scratch(position) + delta.layout.value_head_start(head);
  const T* const z = tokens.qkv<T>(position) + shape.conv_columns() + head * shape.value_dim;
  float values[kMost];
  float weights[kMost];
  T gates[kMost];
#pragma unroll
  for (int j = 0; j < kMost; ++j) {
    const int column = j * kWarpThreads + lane_of_thread();
    const bool exists = column < shape.value_dim;
    values[j] = exists ? read[column] : 0;
    weights[j] = exists ? delta.norm[column] : 0;
    gates[j] = exists ? z[column] : T{};
  }
  float squares = 0;
  for (const float value : values) squares = fmaf(value, value, squares);
  const float scale = rsqrtf(__fdividef(sum_warp(squares), shape.value_dim) + delta.epsilon);
  T* const out = static_cast<T*>(delta.out) + tokens.row_of(position) * padded(shape.out_columns()) +
                 head * shape.value_dim;
#pragma unroll
  for (int j = 0; j < kMost; ++j) {
    const int column = j * kWarpThreads + lane_of_thread();
    const auto gate = static_cast<float>(gates[j]);
    if (column < shape.value_dim)
      out[column] = static_cast<T>(values[j] * scale * weights[j] * times_sigmoid(gate, gate));
  }
}

// All threads of a row's blocks call it.
template <typename T>
__device__ void hold_inputs(const SliceTokens& tokens, StatePlace save) {
  const DeltaLayout& layout = tokens.delta.layout;
  const DeltaSlice& planned = tokens.planned;
  const int qkv_packs = layout.held_qkv_bytes() / 16;
  const int end = layout.ring().end_to_write(planned.slice, save);
  for (int position = layout.ring().first_to_write(planned.slice, planned.states.from, save); position < end;
       ++position) {
    const auto* const qkv = reinterpret_cast<const uint4*>(tokens.qkv<T>(position));
    const auto* const ba = reinterpret_cast<const uint4*>(tokens.ba(position));
    auto* const to = reinterpret_cast<uint4*>(tokens.held_row(save.slot, position));
#pragma unroll 1
    for (int pack = blockIdx.y * kDeltaRowThreads + threadIdx.x; pack < layout.held_row_bytes() / 16;
         pack += gridDim.y * kDeltaRowThreads) {
      to[pack] = *(pack < qkv_packs ? qkv + pack : ba + (pack - qkv_packs));
    }
  }
}

// The grid is (row, value heads).
template <typename T>
__global__ void __launch_bounds__(kDeltaRowThreads)
    delta_norm(const DeltaOperands delta, const DeltaSlice* slices, const std::int32_t* slice_of_row) {
  let_next_kernel_start();
  const DeltaSlice planned = slice_of_block_ahead(slices, slice_of_row);
  wait_for_previous_kernel();
  if (planned.slice.tokens == 0) return;
  const SliceTokens tokens{delta, planned};
  const int token = static_cast<int>(blockIdx.x) - planned.slice.first_row;
  if (head_of_warp() < delta.layout.shape.value_heads) {
    norm_and_gate<T>(tokens, planned.slice.first_position + token, head_of_warp());
  }
#pragma unroll
  for (const StatePlace& save : planned.states.saves) {
    if (token == 0 && save.slot != StatePlace::kNoSlot) hold_inputs<T>(tokens, save);
  }
}

}  // namespace quire::cuda
