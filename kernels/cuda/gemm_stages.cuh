// How a block of a GEMM is shaped, and how its operands get to shared memory. A stage holds the rows of
// `in`, then those of a plain weight. What lies outside them is zero.
// They arrive by 16-byte cp.async copies, swizzled so that no tile has a bank conflict.
#pragma once

#include <bit>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/cuda/ptx.cuh"

namespace quire::cuda {

inline constexpr int kChunkBytes = 16;
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaOutputs = 8;
inline constexpr int kMmaInputs = 16;

template <int kIndex>
struct Block {
  static constexpr GemmTile kTile = kPlainTiles[kIndex];
  static constexpr int kThreads = kTile.warps_down * kTile.warps_across * kWarpThreads;
  static constexpr int kRowBytes = kTile.row_bytes();
  static constexpr int kStageBytes = kTile.stage_bytes();
  static constexpr int kSteps = kTile.inputs / kMmaInputs;
  static constexpr int kWarpRows = kTile.rows / kTile.warps_down;

  // A warp's share, in results of mma.sync. One ldmatrix loads weights for a bundle of them.
  static constexpr int kDown = ceil_div(kWarpRows, kMmaRows);
  static constexpr int kAcross = kTile.outputs / kTile.warps_across / kMmaOutputs;
  static constexpr int kBundle = kAcross % 2 == 0 ? 2 : 1;

  // The steps that share the copies of a stage. A large tile hides them among its arithmetic. A small one is
  // waiting for memory, so it asks at once.
  static constexpr int kCopySteps = kDown * kAcross >= 12 ? kSteps - 1 : 1;

  static __device__ int warp() { return threadIdx.x / kWarpThreads; }
  static __device__ int lane() { return threadIdx.x % kWarpThreads; }
  static __device__ int warp_row() { return warp() / kTile.warps_across * kWarpRows; }
  static __device__ int warp_output() { return warp() % kTile.warps_across * kAcross * kMmaOutputs; }

  // Where a chunk lies in a stage. The swizzle spreads a column of 8 rows over all banks.
  static __device__ int place(int row, int chunk) {
    return row * kRowBytes + (chunk ^ row % 8) * kChunkBytes;
  }

  // Which output a stage holds in the weight's row `row`. The order gives a lane 4 neighbouring outputs from
  // a bundle of two. It permutes bits, so it can be applied to the parts of `row` separately.
  static __host__ __device__ constexpr int output_at(int row) {
    return kBundle == 1 ? row : (row & ~0b1110) | (row & 0b0110) << 1 | (row & 0b1000) >> 2;
  }
};

// A gated weight is read as if its halves were interleaved, gate first.
__device__ inline std::int64_t weight_row(const GemmOperands& operands, int output) {
  return operands.output == GemmOutput::kGated ? output % 2 * (operands.outputs / 2) + output / 2 : output;
}

// Asks the block's share of operands.prefetch_bytes into L2: the start of each of its rows.
template <typename B>
__device__ void prefetch_weight_ahead(const GemmOperands& operands, Corner corner) {
  const int output = corner.output + threadIdx.x;
  if (operands.prefetch_bytes == 0 || corner.row > 0) return;
  if (output >= min(operands.outputs, corner.output + B::kTile.outputs)) return;
  const int line_bytes = operands.inputs * 2;
  const std::int64_t line = weight_row(operands, output);
  const int chunks = operands.prefetch_bytes / kChunkBytes / operands.outputs;
  prefetch_to_l2(static_cast<const char*>(operands.weight) + line * line_bytes,
                 min(line_bytes, max(chunks, 1) * kChunkBytes));
}

// Copies the rows of `in` and of the weight. A thread keeps to one chunk of the rows.
template <typename B>
class RowCopier {
 public:
  __device__ RowCopier(const GemmOperands& operands, Corner corner, std::uint32_t shared) {
    const int row = threadIdx.x / kRowChunks;
    const int chunk = threadIdx.x % kRowChunks;
    const int output = corner.output + B::output_at(row);
    const bool gated = operands.output == GemmOutput::kGated;
    to_ = shared + B::place(row, chunk);
    in_stride_ = operands.inputs * 2;
    weight_stride_ = gated ? in_stride_ / 2 : in_stride_;
    in_ = static_cast<const char*>(operands.in) + std::int64_t{corner.row + row} * in_stride_;
    weight_ = static_cast<const char*>(operands.weight) + weight_row(operands, output) * in_stride_;
    rows_left_ = operands.rows - corner.row - row;
    outputs_left_ = operands.outputs - output;
    bytes_left_ = in_stride_;
    advance(chunk * kChunkBytes);
  }

  // Starts one of kParts equal parts of a stage. The last commits the stage, and moves on to the next.
  template <int kParts>
  __device__ void copy(int part, int stage_offset) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kParts / kPasses != part) continue;
      const int row = pass * kPassRows;
      // A pass of fewer than 8 rows supplies the upper bits of the swizzle.
      const std::uint32_t to = (to_ ^ row % 8 * kChunkBytes) + stage_offset + row * B::kRowBytes;
      if (row < B::kTile.rows) {
        copy_async(to, in_ + std::int64_t{row} * in_stride_, row < rows_left_ ? kChunkBytes : 0);
      } else {
        const int output = B::output_at(row - B::kTile.rows);
        copy_async(to, weight_ + std::int64_t{output} * weight_stride_,
                   output < outputs_left_ ? kChunkBytes : 0);
      }
    }
    if (part < kParts - 1) return;
    commit_copies();
    advance(B::kRowBytes);
  }

 private:
  static constexpr int kRowChunks = B::kRowBytes / kChunkBytes;
  static constexpr int kPassRows = B::kThreads / kRowChunks;
  static constexpr int kPasses = (B::kTile.rows + B::kTile.outputs) / kPassRows;
  static_assert(std::has_single_bit<unsigned>(kPassRows) && B::kTile.rows % kPassRows == 0 &&
                B::kTile.outputs % kPassRows == 0);

  __device__ void advance(int bytes) {
    in_ += bytes;
    weight_ += bytes;
    bytes_left_ -= bytes;
    if (bytes_left_ <= 0) rows_left_ = outputs_left_ = 0;
  }

  std::uint32_t to_;
  const char* in_;
  const char* weight_;
  int in_stride_;  // In bytes, as the next.
  int weight_stride_;
  int rows_left_;
  int outputs_left_;
  int bytes_left_;
};

}  // namespace quire::cuda
