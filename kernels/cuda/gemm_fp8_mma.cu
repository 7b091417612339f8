// The FP8 GEMM on Ada, by cp.async and mma.sync. A stage is one run, with its codes under TMA's swizzle.
#include "kernels/cuda/gemm_fp8.cuh"
#include "kernels/cuda/gemm_tiles.h"

namespace quire::cuda {
namespace {

template <int kIndex>
struct Fp8Block {
  static constexpr Fp8Tile kTile = kFp8MmaTiles[kIndex];
  static constexpr int kRows = kTile.rows;
  static constexpr int kOutputs = kTile.outputs;
  static constexpr int kStages = kTile.stages;
  static constexpr int kStageBytes = kTile.stage_bytes();
  static constexpr int kWarpRows = std::max(16, kRows / 2);
  static constexpr int kWarpOutputs = std::min(32, kOutputs / 2);
  static constexpr int kThreads = kRows / kWarpRows * (kOutputs / kWarpOutputs) * kWarpThreads;

  // In a stage.
  static constexpr int kWeight = kTile.in_bytes();
  static constexpr int kWeightScales = kWeight + kTile.weight_bytes();
  static constexpr int kInScales = kWeightScales + weight_scale_bytes(kTile);
};

// As multiply_add, with 32 codes of E4M3 in the place of 16 elements.
__device__ void multiply_add_e4m3(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                  std::uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Brings a block's operands. What lies outside them arrives as zeros.
template <typename B>
class RunCopier {
 public:
  __device__ RunCopier(const GemmOperands& operands, const RowGroup& group, int first_output)
      : in_(operands.in, operands.rows, operands.inputs),
        group_(group),
        scale_bytes_(kPanelOutputs * bytes_of(operands.scheme->scale_type)),
        panels_(ceil_div(operands.outputs - first_output, kPanelOutputs)),
        weight_(static_cast<const std::byte*>(operands.weight) +
                (std::int64_t{group.expert} * ceil_div(operands.outputs, kPanelOutputs) +
                 first_output / kPanelOutputs) *
                    in_.runs * (kCodeBytes + scale_bytes_)) {}

  __device__ int runs() const { return in_.runs; }

  __device__ void copy(int run, std::uint32_t stage) const {
    if (run < runs()) {
      copy_in(run, stage);
      copy_weight(run, stage);
    }
    commit_copies();
  }

 private:
  static constexpr int kCodeBytes = plane_bytes(8);

  __device__ void copy_in(int run, std::uint32_t stage) const {
#pragma unroll
    for (unsigned pass = 0; pass < B::kRows * kBrickInputs; pass += B::kThreads * 16) {
      const unsigned at = pass + threadIdx.x * 16;
      const int row = at / kBrickInputs;
      const std::int64_t from = group_.first_row + min(row, group_.rows - 1);
      copy_async(stage + e4m3_offset(row, at % kBrickInputs),
                 in_.codes + from * in_.row_bytes() + run * kBrickInputs + at % kBrickInputs,
                 row < group_.rows ? 16 : 0);
    }
    if (const int row = threadIdx.x; row < B::kRows) {
      const float* from =
          in_.scales() + run * in_.scale_stride() + group_.first_row + min(row, group_.rows - 1);
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(stage + B::kInScales + row * 4), "l"(from)
                   : "memory");
    }
  }

  __device__ void copy_weight(int run, std::uint32_t stage) const {
    const auto copy_chunk = [&](std::uint32_t to, int panel, int offset) {
      const int brick = min(panel, panels_ - 1) * runs() + run;
      copy_async(to, weight_ + brick * (kCodeBytes + scale_bytes_) + offset, panel < panels_ ? 16 : 0);
    };
#pragma unroll
    for (unsigned pass = 0; pass < B::kOutputs * kBrickInputs; pass += B::kThreads * 16) {
      const unsigned at = pass + threadIdx.x * 16;
      copy_chunk(stage + B::kWeight + at, at / kCodeBytes, at % kCodeBytes);
    }
    const int panel = threadIdx.x / 4;
    const int offset = threadIdx.x % 4 * 16;
    if (panel < B::kOutputs / kPanelOutputs && offset < scale_bytes_) {
      copy_chunk(stage + B::kWeightScales + panel * scale_bytes_ + offset, panel, kCodeBytes + offset);
    }
  }

  Fp8Rows in_;
  RowGroup group_;
  int scale_bytes_;  // Of a brick.
  int panels_;       // From the block's first on.
  const std::byte* weight_;
};

// `warp` is its corner in the tile.
template <typename B, int kSlabs, int kBlocks>
__device__ void add_run(std::uint32_t stage, Corner warp, const OutputScales& scales,
                        float (&sums)[kSlabs][kBlocks][4]) {
  const unsigned lane = threadIdx.x % kWarpThreads;
  std::uint32_t weight[kBlocks][2][4];
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    load_matrices(weight[i / 2][i % 2], stage + B::kWeight + (warp.output + i / 2 * 8) * kBrickInputs +
                                            e4m3_offset(lane % 8, i % 2 * 64 + lane / 8 * 16));
  }
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    const int first_row = warp.row + slab * 16;
    float run[kBlocks][4] = {};
#pragma unroll
    for (int link = 0; link < 4; ++link) {
      std::uint32_t in[4];
      load_matrices(in,
                    stage + first_row * kBrickInputs + e4m3_offset(lane % 16, link * 32 + lane / 16 * 16));
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const std::uint32_t* codes = &weight[block][link / 2][link % 2 * 2];
        multiply_add_e4m3(run[block], in, codes[0], codes[1]);
      }
    }
    const float* of_rows = at_shared<float>(stage + B::kInScales) + first_row + lane / 4;
    promote(run, {of_rows[0], of_rows[8]}, scales, sums[slab]);
  }
}

template <typename B>
__global__ void __launch_bounds__(B::kThreads, 1)
    multiply_fp8_tile(const __grid_constant__ GemmOperands operands) {
  extern __shared__ __align__(128) std::byte stages[];
  const auto stage_of = [&](unsigned run) -> std::uint32_t {
    return __cvta_generic_to_shared(stages) + run % B::kStages * B::kStageBytes;
  };
  const Corner corner = corner_of_block(operands, {B::kRows, B::kOutputs}, blockIdx.x);
  const RowGroup group = operands.rows_of_tile(corner.row, B::kRows);
  if (group.rows == 0) return;
  const RunCopier<B> copier(operands, group, corner.output);
#pragma unroll 1
  for (int run = 0; run < B::kStages - 1; ++run) copier.copy(run, stage_of(run));

  constexpr int kAcross = B::kOutputs / B::kWarpOutputs;
  const int index = threadIdx.x / kWarpThreads;
  const Corner warp{index / kAcross * B::kWarpRows, index % kAcross * B::kWarpOutputs};
  const auto scales_of = [&](int run) {
    return OutputScales(*operands.scheme, stage_of(run) + B::kWeightScales, warp.output);
  };
  float sums[B::kWarpRows / 16][B::kWarpOutputs / 8][4] = {};
#pragma unroll 1
  for (int run = 0; run < copier.runs(); ++run) {
    wait_for_copies<B::kStages - 2>();
    __syncthreads();  // Also, all warps have left the stage before.
    copier.copy(run + B::kStages - 1, stage_of(run + B::kStages - 1));
    add_run<B>(stage_of(run), warp, scales_of(run), sums);
  }
#pragma unroll
  for (int slab = 0; slab < B::kWarpRows / 16; ++slab) {
    finish_promoting(scales_of(copier.runs() - 1), sums[slab]);
    store_fp8_sums(sums[slab], operands, group.expert,
                   group.first_row + warp.row + slab * 16 + threadIdx.x % kWarpThreads / 4,
                   group.first_row + group.rows, corner.output + warp.output);
  }
}

template <std::size_t kIndex = 0>
cudaError_t launch_fp8_tile(const GemmOperands& operands, const Fp8Tile& tile, cudaStream_t stream) {
  using B = Fp8Block<kIndex>;
  if constexpr (kIndex + 1 < std::size(kFp8MmaTiles)) {
    if (tile.rows != B::kRows) return launch_fp8_tile<kIndex + 1>(operands, tile, stream);
  }
  const dim3 grid(operands.tiles_down(B::kRows) * ceil_div(operands.outputs, B::kOutputs));
  return launch(multiply_fp8_tile<B>, {grid, B::kThreads, stream, B::kStages * B::kStageBytes}, operands);
}

}  // namespace

cudaError_t multiply_fp8_by_mma(const GemmOperands& operands, const Fp8Tile& tile, Queue queue) {
  return launch_fp8_tile(operands, tile, queue.stream);  // Ada cannot overlap kernels.
}

}  // namespace quire::cuda
