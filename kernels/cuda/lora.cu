// In each mma.sync the adapter is the 16 x 16 operand, and a pass's rows are the 16 x 8 one. A lane loads its
// share of both as neighbouring elements, straight from global memory. That permutes the inputs of a product
// alike in both operands, which leaves the sum as it is.
//
// The scratch memory is [row][part][tile of the rank][split][kLoraRankUnit].
#include <algorithm>

#include "kernels/cuda/lora.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr int kLoadInputs = 32;  // Four lanes load 16 bytes each.
constexpr int kWarpLoads = 4;
constexpr int kShrinkWarps = 8;
constexpr int kSplitInputs = kShrinkWarps * kWarpLoads * kLoadInputs;

constexpr int kStripColumns = 32;  // Eight lanes have four each.
constexpr int kWarpStrips = 2;
constexpr int kExpandWarps = 4;
constexpr int kBlockColumns = kExpandWarps * kWarpStrips * kStripColumns;

constexpr int splits_of(const LoraOperands& operands) { return ceil_div(operands.inputs, kSplitInputs); }

__device__ int warp() { return threadIdx.x / kWarpThreads; }

// These are g and t / 2 of multiply_add().
__device__ int quad() { return threadIdx.x % kWarpThreads / 4; }
__device__ int lane_in_quad() { return threadIdx.x % 4; }

// The first block stays even with no work, since some block must wait (see launch.cuh).
__device__ bool is_first_block() { return blockIdx.x + blockIdx.y + blockIdx.z == 0; }

// A part's rank in tiles of kLoraRankUnit.
__device__ int count_tiles_ahead(const LoraOperands& operands, int slot, int part) {
  if (slot == kNoAdapter) return 0;
  return ceil_div(static_cast<int>(load_ahead(operands.ranks + slot * operands.parts + part)), kLoraRankUnit);
}

__device__ float* partial_sums(const LoraOperands& operands, int row, int part, int tile) {
  const std::int64_t first_rank =
      (std::int64_t{row} * operands.parts + part) * operands.max_rank + tile * kLoraRankUnit;
  return operands.scratch + first_rank * splits_of(operands);
}

// Walks the rows of the block's group. Any of a pass's rows but the first may be kNoRow. The first four are
// the even columns of the product, so that a decode's few rows leave each lane only one to finish.
class Passes {
 public:
  __device__ explicit Passes(const LoraPlan& plan)
      : next_(plan.rows_of(blockIdx.z) + quad() / 2 + quad() % 2 * 4),
        left_(plan.group_rows),
        row_(load_ahead(next_)) {}

  __device__ bool has_rows() const { return row(0) != LoraPlan::kNoRow; }

  __device__ void advance() {
    next_ += kLoraPassRows;
    left_ -= kLoraPassRows;
    row_ = left_ > 0 ? *next_ : LoraPlan::kNoRow;
  }

  // The row that this lane loads for mma.sync, and the two of which it gets sums.
  __device__ int loaded_row() const { return row_; }
  __device__ int summed_row(int which) const { return row(2 * lane_in_quad() + which); }

 private:
  __device__ int row(int index) const { return __shfl_sync(kWholeWarp, row_, 4 * index); }

  const std::int32_t* next_;
  int left_;
  int row_;
};

// The grid is (part and tile of the rank, split, group). Each warp takes a run of the split's inputs.
template <typename T>
__global__ void __launch_bounds__(kShrinkWarps* kWarpThreads)
    lora_shrink(const __grid_constant__ LoraOperands operands, const LoraPlan plan) {
  __shared__ float4 of_warp[kShrinkWarps][kWarpThreads];
  let_next_kernel_start();
  const int part = blockIdx.x % operands.parts;
  const int tile = blockIdx.x / operands.parts;
  const int slot = load_ahead(plan.slot_of(blockIdx.z));
  Passes passes(plan);
  const bool has_work = tile < count_tiles_ahead(operands, slot, part);
  if (!has_work && !is_first_block()) return;

  const std::int64_t stride = padded(operands.inputs);
  const int first_input =
      blockIdx.y * kSplitInputs + warp() * kWarpLoads * kLoadInputs + lane_in_quad() * kRowUnit;
  const auto load_run_ahead = [&](uint4(&run)[kWarpLoads], const void* matrix, std::int64_t row,
                                  bool wanted) {
    const T* const from = static_cast<const T*>(matrix) + row * stride + first_input;
#pragma unroll
    for (int i = 0; i < kWarpLoads; ++i) {
      run[i] = wanted && first_input + i * kLoadInputs < stride
                   ? load_ahead(reinterpret_cast<const uint4*>(from + i * kLoadInputs))
                   : uint4{};
    }
  };
  const int row_of_a = (slot * operands.parts + part) * operands.max_rank + tile * kLoraRankUnit + quad();
  uint4 upper[kWarpLoads];
  uint4 lower[kWarpLoads];
  load_run_ahead(upper, operands.a, row_of_a, has_work);
  load_run_ahead(lower, operands.a, row_of_a + 8, has_work);
  wait_for_previous_kernel();
  if (!has_work) return;

  for (; passes.has_rows(); passes.advance()) {
    const T* const from = static_cast<const T*>(operands.in) + passes.loaded_row() * stride + first_input;
    uint4 in[kWarpLoads];
#pragma unroll
    for (int i = 0; i < kWarpLoads; ++i) {
      in[i] = passes.loaded_row() != LoraPlan::kNoRow && first_input + i * kLoadInputs < stride
                  ? *reinterpret_cast<const uint4*>(from + i * kLoadInputs)
                  : uint4{};
    }
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kWarpLoads; ++i) {
      multiply_add<T>(sums, {upper[i].x, lower[i].x, upper[i].y, lower[i].y}, in[i].x, in[i].y);
      multiply_add<T>(sums, {upper[i].z, lower[i].z, upper[i].w, lower[i].w}, in[i].z, in[i].w);
    }
    __syncthreads();  // The pass before has been added.
    of_warp[warp()][threadIdx.x % kWarpThreads] = {sums[0], sums[1], sums[2], sums[3]};
    __syncthreads();
    if (warp() > 0) continue;
#pragma unroll
    for (int other = 1; other < kShrinkWarps; ++other) {
      const float4 more = of_warp[other][threadIdx.x];
      sums[0] += more.x, sums[1] += more.y, sums[2] += more.z, sums[3] += more.w;
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int row = passes.summed_row(which);
      if (row == LoraPlan::kNoRow) continue;
      float* const to = partial_sums(operands, row, part, tile) + blockIdx.y * kLoraRankUnit + quad();
      to[0] = sums[which];
      to[8] = sums[2 + which];
    }
  }
}

// A lane's columns of one row: four neighbours in each strip.
template <typename T>
struct LaneColumns {
  // Its part has `count` columns from `first` on, and may start anywhere.
  static __device__ bool are_whole(const T* first, int count) {
    return count >= (kWarpStrips - 1) * kStripColumns + 4 &&
           reinterpret_cast<std::uintptr_t>(first) % sizeof(Pack<T, 4>) == 0;
  }

  __device__ void load(const T* first, int count) {
    if (are_whole(first, count)) {
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip)
        packs[strip] = Pack<T, 4>::load(first + strip * kStripColumns);
      return;
    }
#pragma unroll
    for (int i = 0; i < 4 * kWarpStrips; ++i) {
      const int column = i / 4 * kStripColumns + i % 4;
      packs[i / 4].elements[i % 4] = column < count ? first[column] : T{};
    }
  }

  __device__ void store(T* first, int count) const {
    if (are_whole(first, count)) {
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) packs[strip].store(first + strip * kStripColumns);
      return;
    }
#pragma unroll
    for (int i = 0; i < 4 * kWarpStrips; ++i) {
      const int column = i / 4 * kStripColumns + i % 4;
      if (column < count) first[column] = packs[i / 4].elements[i % 4];
    }
  }

  Pack<T, 4> packs[kWarpStrips];
};

// A lane's columns of a part start here, and again in each further strip.
__device__ int first_column() {
  return blockIdx.x * kBlockColumns + warp() * kWarpStrips * kStripColumns + 4 * quad();
}

// A warp's columns of one part's B, of which it holds one tile of the rank.
template <typename T>
class Expansion {
 public:
  using Sums = float[kWarpStrips][2][4];  // [strip][pair of columns][column in the pair * 2 + summed row]

  __device__ void start_ahead(const LoraOperands& operands, int slot, int part) {
    tiles = count_tiles_ahead(operands, slot, part);
    stride_ = operands.max_rank;
    columns_left_ = operands.columns_of(part) - first_column();
    const std::int64_t column =
        std::int64_t{slot} * padded(operands.columns()) + operands.part_starts[part] + first_column();
    b_ = static_cast<const T*>(operands.b) + column * stride_;
    if (tiles > 0) load_tile_ahead(0);
#pragma unroll 1
    for (int tile = 1; tile < tiles; ++tile) {
      for (int own = lane_in_quad(); own < min(columns_left_, kWarpStrips * kStripColumns);
           own += kStripColumns)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(b_ + own * stride_ + tile * kLoraRankUnit));
    }
  }

  __device__ void add_tile(Sums& sums, int tile, const float4& low) {
    if (tile != held_tile_) load_tile_ahead(tile);
    const std::uint32_t first = round_pair<T>(low.x, low.y);
    const std::uint32_t second = round_pair<T>(low.z, low.w);
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        const uint2 even = held_[strip][2 * pair];
        const uint2 odd = held_[strip][2 * pair + 1];
        multiply_add<T>(sums[strip][pair], {even.x, odd.x, even.y, odd.y}, first, second);
      }
    }
  }

  int tiles;

 private:
  __device__ void load_tile_ahead(int tile) {
    held_tile_ = tile;
    const T* const from = b_ + tile * kLoraRankUnit + 4 * lane_in_quad();
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = strip * kStripColumns + i;
        held_[strip][i] = column < columns_left_
                              ? load_ahead(reinterpret_cast<const uint2*>(from + column * stride_))
                              : uint2{};
      }
    }
  }

  const T* b_;
  int stride_;
  int columns_left_;
  int held_tile_ = 0;
  uint2 held_[kWarpStrips][4] = {};
};

// The lane's four elements of a tile of `low`, for each of the parts that have that tile. Eight loads are in
// flight at once.
template <typename T, int kParts>
__device__ void add_splits(float4 (&low)[kParts], const LoraOperands& operands,
                           const Expansion<T> (&parts)[kParts], int row, int tile) {
  constexpr int kAtOnce = 8 / kParts;
  const int splits = row == LoraPlan::kNoRow ? 0 : splits_of(operands);
#pragma unroll 1
  for (int first = 0; first < splits; first += kAtOnce) {
    float4 partial[kParts][kAtOnce];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const float* const from =
          partial_sums(operands, row, blockIdx.y + part, tile) + first * kLoraRankUnit + 4 * lane_in_quad();
      const int left = tile < parts[part].tiles ? splits - first : 0;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        partial[part][i] = i < left ? *reinterpret_cast<const float4*>(from + i * kLoraRankUnit) : float4{};
    }
#pragma unroll
    for (int i = 0; i < kParts * kAtOnce; ++i) {
      float4& sum = low[i / kAtOnce];
      const float4 more = partial[i / kAtOnce][i % kAtOnce];
      sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
    }
  }
}

// The grid is (columns of a part, part, group). With gating a block has the same columns of both parts.
template <typename T, typename Out, bool kGated>
__global__ void __launch_bounds__(kExpandWarps* kWarpThreads, 4)
    lora_expand(const __grid_constant__ LoraOperands operands, const LoraPlan plan) {
  constexpr int kParts = kGated ? 2 : 1;
  let_next_kernel_start();
  const int columns = operands.columns_of(blockIdx.y);
  if (blockIdx.x * kBlockColumns >= columns && !is_first_block()) return;
  const int slot = load_ahead(plan.slot_of(blockIdx.z));
  Passes passes(plan);
  Expansion<T> parts[kParts];
#pragma unroll
  for (int part = 0; part < kParts; ++part) parts[part].start_ahead(operands, slot, blockIdx.y + part);
  const int tiles = max(parts[0].tiles, parts[kParts - 1].tiles);
  const bool has_work = kGated ? passes.has_rows() : tiles > 0;
  if (!has_work && !is_first_block()) return;
  wait_for_previous_kernel();
  if (!has_work) return;

  const int count = columns - first_column();
  const auto out_of = [&](std::int64_t row, int part) {
    return static_cast<Out*>(operands.out) + row * padded(operands.columns()) +
           (operands.part_starts[blockIdx.y + part] + first_column());
  };
  for (; passes.has_rows(); passes.advance()) {
    const int rows[] = {passes.summed_row(0), passes.summed_row(1)};
    LaneColumns<Out> outs[2][kParts] = {};
    const auto load_outs = [&] {
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        if (rows[which] == LoraPlan::kNoRow) continue;
#pragma unroll
        for (int part = 0; part < kParts; ++part) outs[which][part].load(out_of(rows[which], part), count);
      }
    };

    // Two parts' would take so many registers here that a decode's blocks could not all be resident.
    if (!kGated) load_outs();
    typename Expansion<T>::Sums sums[kParts] = {};
    for (int tile = 0; tile < tiles; ++tile) {
      float4 low[kParts] = {};
      add_splits(low, operands, parts, passes.loaded_row(), tile);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (tile < parts[part].tiles) parts[part].add_tile(sums[part], tile, low[part]);
      }
    }
    if (kGated) load_outs();

#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if (rows[which] == LoraPlan::kNoRow) continue;
      LaneColumns<std::conditional_t<kGated, T, Out>> result;
#pragma unroll
      for (int i = 0; i < 4 * kWarpStrips; ++i) {
        const auto adapted = [&](int part) {
          const float out = outs[which][part].packs[i / 4][i % 4];
          return parts[part].tiles > 0 ? out + sums[part][i / 4][i % 4 / 2][i % 2 * 2 + which] : out;
        };
        result.packs[i / 4].set(
            i % 4, kGated ? activate(operands.activation, adapted(0), adapted(kParts - 1)) : adapted(0));
      }
      if constexpr (kGated) {
        result.store(
            static_cast<T*>(operands.gated) + std::int64_t{rows[which]} * padded(columns) + first_column(),
            count);
      } else {
        result.store(out_of(rows[which], 0), count);
      }
    }
  }
}

template <typename T>
cudaError_t shrink(const LoraOperands& operands, const LoraPlan& plan, Queue queue) {
  if (plan.adapted_groups == 0 || operands.inputs == 0) return cudaSuccess;
  const dim3 grid(operands.parts * operands.max_rank / kLoraRankUnit, splits_of(operands),
                  plan.adapted_groups);
  return launch(lora_shrink<T>, {grid, kShrinkWarps * kWarpThreads, queue}, operands, plan);
}

template <typename T>
cudaError_t expand(const LoraOperands& operands, const LoraPlan& plan, Queue queue) {
  int widest = 0;
  for (int part = 0; part < operands.parts; ++part) widest = std::max(widest, operands.columns_of(part));
  const dim3 grid(ceil_div(widest, kBlockColumns), operands.gated ? 1 : operands.parts,
                  operands.gated ? plan.groups : plan.adapted_groups);
  if (grid.z == 0) return cudaSuccess;
  auto* kernel = operands.out_type == operands.type ? lora_expand<T, T, false> : lora_expand<T, float, false>;
  if (operands.gated) kernel = lora_expand<T, float, true>;
  return launch(kernel, {grid, kExpandWarps * kWarpThreads, queue}, operands, plan);
}

}  // namespace

std::int64_t scratch_bytes(const LoraOperands& operands, int rows) {
  return std::int64_t{rows} * operands.parts * splits_of(operands) * operands.max_rank * sizeof(float);
}

cudaError_t add_lora(const LoraOperands& operands, const LoraPlan& plan, Queue queue) {
  return with_half_type(operands.type, [&]<typename T>(T) {
    const cudaError_t status = shrink<T>(operands, plan, queue);
    return status == cudaSuccess ? expand<T>(operands, plan, queue) : status;
  });
}

}  // namespace quire::cuda
