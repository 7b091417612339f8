// The scan takes both of a token's reads from S as it is before the token. With d for the decay,
//
//   delta = beta * (v - d * transpose(S) * k)
//   out   = d * transpose(S) * q + dot(q, k) * delta
//   S     = d * S + k * transpose(delta)
//
// One sequence leaves each scheduler a single warp. In this form the read by q and the decay have no need of
// delta, and so fill the time that the sums by k take to cross the lanes.
#include <climits>

#include "kernels/cuda/gated_delta.h"
#include "kernels/cuda/gated_delta_rows.cuh"
#include "kernels/cuda/ptx.cuh"

namespace quire::cuda {
namespace {

// A thread has two columns, and four rows of each band. With fewer columns, loading q and k would take shared
// memory longer than the arithmetic takes. With more, a column's sums would cross more lanes.
constexpr int kThreadColumns = 2;
constexpr int kColumnLanes = DeltaLayout::kBandRows / 4;
constexpr int kScanThreads = DeltaLayout::kBlockColumns / kThreadColumns * kColumnLanes;

using Quad = Pack<float, 4>;
using ColumnPair = Pack<float, kThreadColumns>;

// What a block needs of a token, in shared memory.
template <int kBands>
struct StagedToken {
  Quad k[kBands][kColumnLanes];
  Quad q[kBands][kColumnLanes];
  KeyScalars key;
  ColumnPair v[DeltaLayout::kBlockColumns / kThreadColumns];
  ValueScalars value;
};

__device__ float sum_column(float value) {
  for (int step = kColumnLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

// A thread's part of S.
template <int kBands>
class StateRegisters {
 public:
  // The bands beyond those in a slot stay zero, as their k is.
  __device__ void load(const float* block, int bands) {
    for_each_quad(bands, [&](Quad& quad, int offset) { quad = Quad::load(block + offset); });
  }
  __device__ void store(float* block, int bands) {
    for_each_quad(bands, [&](const Quad& quad, int offset) { quad.store(block + offset); });
  }

  // Gives what the token reads.
  __device__ ColumnPair advance(const StagedToken<kBands>& token) {
    Quad k[kBands];
    Quad q[kBands];
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      k[band] = token.k[band][threadIdx.x % kColumnLanes];
      q[band] = token.q[band][threadIdx.x % kColumnLanes];
    }
    const auto [q_scale, k_scale, q_dot_k] = token.key;
    const auto [decay, beta] = token.value;
    const ColumnPair v = token.v[threadIdx.x / kColumnLanes];
    const float by_k[] = {sum_column(dot(0, k)), sum_column(dot(1, k))};
    const float by_q[] = {sum_column(dot(0, q)), sum_column(dot(1, q))};
    ColumnPair read;
#pragma unroll
    for (int column = 0; column < kThreadColumns; ++column) {
      const float delta = fmaf(by_k[column], -decay * k_scale, v[column]) * (beta * k_scale);
      read.set(column, fmaf(delta, q_dot_k, by_q[column] * decay) * q_scale);
#pragma unroll
      for (int row = 0; row < 4 * kBands; ++row) {
        float& element = quads_[row / 4][column].elements[row % 4];
        element = fmaf(k[row / 4][row % 4], delta, element * decay);
      }
    }
    return read;
  }

 private:
  template <typename Body>
  __device__ void for_each_quad(int bands, const Body& body) {
#pragma unroll
    for (int i = 0; i < kBands * kThreadColumns; ++i) {
      if (i / kThreadColumns < bands) {
        body(quads_[i / kThreadColumns][i % kThreadColumns], 4 * (i * kScanThreads + threadIdx.x));
      }
    }
  }

  // Two chains for each column cover the latency of a multiply-add.
  __device__ float dot(int column, const Quad (&with)[kBands]) const {
    float sums[2] = {};
#pragma unroll
    for (int row = 0; row < 4 * kBands; ++row) {
      sums[row % 2] = fmaf(quads_[row / 4][column][row % 4], with[row / 4][row % 4], sums[row % 2]);
    }
    return sums[0] + sums[1];
  }

  Quad quads_[kBands][kThreadColumns] = {};
};

// The saves that are still to come. They move up, since an index would put them in local memory.
class PendingSaves {
 public:
  __device__ explicit PendingSaves(const StateSlice& states) {
#pragma unroll
    for (int i = 0; i < StateSlice::kMaxSaves; ++i) {
      saves_[i] = {states.saves[i].slot,
                   states.saves[i].slot == StatePlace::kNoSlot ? INT_MAX : states.saves[i].position};
    }
  }

  __device__ int next_position() const { return saves_[0].position; }

  __device__ int take_slot() {
    const int slot = saves_[0].slot;
#pragma unroll
    for (int i = 1; i < StateSlice::kMaxSaves; ++i) saves_[i - 1] = saves_[i];
    saves_[StateSlice::kMaxSaves - 1].position = INT_MAX;
    return slot;
  }

 private:
  StatePlace saves_[StateSlice::kMaxSaves];
};

// It moves no value into a register, so it may come before the state is written.
__device__ void prefetch_state_ahead(const float* block, int floats) {
  if (threadIdx.x == 0) prefetch_to_l2(block, 4 * floats);
}

// The grid is [slice][value head][block of columns].
template <int kBands>
__global__ void __launch_bounds__(kScanThreads)
    delta_scan(const DeltaOperands delta, const DeltaSlice* slices) {
  // A tile takes about a microsecond, which is as long as memory takes to answer.
  constexpr int kStages = 3;
  constexpr int kTileTokens = 32 / kBands;
  using Token = StagedToken<kBands>;
  __shared__ Token staged[kStages][kTileTokens];

  let_next_kernel_start();
  const DeltaLayout& layout = delta.layout;
  const int blocks = layout.shape.value_heads * layout.column_blocks();
  const int block = blockIdx.x % blocks;
  const DeltaSlice planned = load_ahead(slices + blockIdx.x / blocks);
  const StatePlace from = planned.states.from;
  const auto block_in = [&](int slot) {
    return reinterpret_cast<float*>(delta.slots + slot * delta.slot_stride) + block * layout.block_floats();
  };
  if (from.slot != StatePlace::kNoSlot) prefetch_state_ahead(block_in(from.slot), layout.block_floats());
  wait_for_previous_kernel();
  if (planned.slice.tokens == 0) return;

  const SliceTokens tokens{delta, planned};
  const int end = planned.slice.context();
  const int head = block / layout.column_blocks();
  const int key_start = layout.key_head_start(head / layout.shape.group());
  const int v_start =
      layout.value_head_start(head) + block % layout.column_blocks() * DeltaLayout::kBlockColumns;
  const int scalars_start = layout.value_head_start(head) + layout.padded_values();

  // A thread copies the same 16 bytes of each token.
  const auto stage = [&](int tile) {
    constexpr int kV = offsetof(Token, v) / 4;
    constexpr int kScalars = offsetof(Token, value) / 4;
    const int first = from.position + tile * kTileTokens;
    const auto to = static_cast<std::uint32_t>(__cvta_generic_to_shared(staged[tile % kStages]));
#pragma unroll
    for (int pass = 0; pass <= kScalars; pass += 4 * kScanThreads) {
      const int at = pass + 4 * threadIdx.x;
      if (at > kScalars || first >= end) break;
      const int start = at < kV ? key_start + at : v_start + at - kV;
      const float* source = tokens.in_scratch(first) + (at == kScalars ? scalars_start : start);
#pragma unroll
      for (int i = 0; i < kTileTokens; ++i, source += layout.token_floats()) {
        if (first + i < end) copy_async(to + i * sizeof(Token) + 4 * at, source, 16);
      }
    }
    commit_copies();
  };

  StateRegisters<kBands> state;
  if (from.slot != StatePlace::kNoSlot) state.load(block_in(from.slot), layout.bands());
  for (int tile = 0; tile < kStages - 1; ++tile) stage(tile);

  PendingSaves saves(planned.states);
  int position = from.position;
  const auto save_what_is_due = [&] {
#pragma unroll 1
    while (saves.next_position() == position) state.store(block_in(saves.take_slot()), layout.bands());
  };
  save_what_is_due();
  float* read = tokens.in_scratch(position) + v_start + threadIdx.x / kColumnLanes * kThreadColumns;
  for (int tile = 0; position < end; ++tile) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    stage(tile + kStages - 1);
    const Token* token = staged[tile % kStages];
    for (const int tile_end = min(position + kTileTokens, end); position < tile_end; save_what_is_due()) {
      const int stop = min(tile_end, saves.next_position());
#pragma unroll kTileTokens / 2
      for (; position < stop; ++position, read += layout.token_floats()) {
        const ColumnPair pair = state.advance(*token++);
        if (threadIdx.x % kColumnLanes == 0) pair.store(read);
      }
    }
  }
}

}  // namespace

cudaError_t gated_delta(const DeltaOperands& operands, const DeltaPlan& plan, Queue queue) {
  constexpr int kPassBands = DeltaLayout::kPassChannels / DeltaLayout::kBandRows;
  static_assert(kMaxDeltaHeadDim == 2 * DeltaLayout::kPassChannels);
  const DeltaLayout& layout = operands.layout;
  const auto for_each_row = [&](auto* kernel, int heads) {
    return launch(kernel,
                  {dim3(plan.slice_of_row.size(), ceil_div(heads, kDeltaRowWarps)), kDeltaRowThreads, queue},
                  operands, plan.slices.data(), plan.slice_of_row.data());
  };
  return with_half_type(operands.type, [&]<typename T>(T) {
    const int heads = layout.shape.value_heads;
    cudaError_t status = for_each_row(delta_convolve<T>, layout.shape.key_heads + heads);
    if (status != cudaSuccess) return status;
    status = launch(layout.bands() <= kPassBands ? delta_scan<kPassBands> : delta_scan<2 * kPassBands>,
                    {dim3(plan.slices.size() * heads * layout.column_blocks()), kScanThreads, queue},
                    operands, plan.slices.data());
    return status != cudaSuccess ? status : for_each_row(delta_norm<T>, heads);
  });
}

}  // namespace quire::cuda
