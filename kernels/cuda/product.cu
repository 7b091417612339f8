// One kernel template serves every tile. In each mma.sync, `in` is the 16 x 16 operand and the weight the
// 16 x 8 one, so a lane's two sums are neighbours in a row of the result.
#include "kernels/cuda/product.h"
#include "kernels/cuda/product_tiles.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr int kChunkBytes = 16;
constexpr int kMmaRows = 16;
constexpr int kMmaOutputs = 8;
constexpr int kMmaInputs = 16;

// Blocks go down a band of this many tiles before they move across. At the largest tile, those that run
// together then cover a square of the result, and share the most of their operands in L2.
constexpr int kBandTiles = 16;

template <int kIndex>
struct Block {
  static constexpr ProductTile kTile = kProductTiles[kIndex];
  static constexpr int kThreads = kTile.warps_down * kTile.warps_across * kWarpThreads;
  static constexpr int kRowBytes = kTile.row_bytes();
  static constexpr int kStageBytes = kTile.stage_bytes();  // The rows of `in`, then those of the weight.
  static constexpr int kSteps = kTile.inputs / kMmaInputs;

  // A warp's share, in results of mma.sync. One ldmatrix loads the weights for a group of them.
  static constexpr int kDown = kTile.rows / kTile.warps_down / kMmaRows;
  static constexpr int kAcross = kTile.outputs / kTile.warps_across / kMmaOutputs;
  static constexpr int kGroup = kAcross % 2 == 0 ? 2 : 1;

  // The steps that share the copies of a stage. A large tile hides them among its products. A small one is
  // waiting for memory, so it asks at once.
  static constexpr int kCopySteps = kDown * kAcross >= 12 ? kSteps - 1 : 1;

  static __device__ int warp() { return threadIdx.x / kWarpThreads; }
  static __device__ int lane() { return threadIdx.x % kWarpThreads; }
  static __device__ int warp_row() { return warp() / kTile.warps_across * kDown * kMmaRows; }
  static __device__ int warp_output() { return warp() % kTile.warps_across * kAcross * kMmaOutputs; }

  // Where a chunk lies in a stage. The swizzle spreads a column of 8 rows over all banks.
  static __device__ int place(int row, int chunk) {
    return row * kRowBytes + (chunk ^ row % 8) * kChunkBytes;
  }

  // Which output a stage holds in the weight's row `row`. The order gives a lane 4 neighbouring outputs from
  // a group of two. It permutes bits, so it can be applied to the parts of `row` separately.
  static __host__ __device__ constexpr int output_at(int row) {
    return kGroup == 1 ? row : (row & ~0b1110) | (row & 0b0110) << 1 | (row & 0b1000) >> 2;
  }
};

struct Corner {
  int row;
  int output;
};

template <typename B>
__device__ Corner block_corner(const ProductOperands& operands) {
  const int band_blocks = kBandTiles * ceil_div(operands.outputs, B::kTile.outputs);
  const int first = blockIdx.x / band_blocks * kBandTiles;
  const int height = min(kBandTiles, ceil_div(operands.rows, B::kTile.rows) - first);
  const int index = blockIdx.x % band_blocks;
  return {(first + index % height) * B::kTile.rows, index / height * B::kTile.outputs};
}

// Copies both operands to shared memory, a stage at a time, with zeros for what lies outside them. A thread
// keeps to one chunk of the rows. A gated weight is read as if its halves were interleaved, gate first.
template <typename B>
class Copier {
 public:
  __device__ Copier(const ProductOperands& operands, Corner corner, std::uint32_t shared) {
    const int row = threadIdx.x / kRowChunks;
    const int chunk = threadIdx.x % kRowChunks;
    const int output = corner.output + B::output_at(row);
    const bool gated = operands.output == ProductOutput::kGated;
    const std::int64_t weight_row = gated ? output % 2 * (operands.outputs / 2) + output / 2 : output;
    to_ = shared + B::place(row, chunk);
    in_stride_ = operands.inputs * 2;
    weight_stride_ = gated ? in_stride_ / 2 : in_stride_;
    in_ = static_cast<const char*>(operands.in) + std::int64_t{corner.row + row} * in_stride_;
    weight_ = static_cast<const char*>(operands.weight) + weight_row * in_stride_;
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
      const std::uint32_t to = to_ + stage_offset + row * B::kRowBytes;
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
  static_assert(kPassRows % 8 == 0 && B::kTile.rows % kPassRows == 0 && B::kTile.outputs % kPassRows == 0);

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

// A warp's operands for one step of 16 inputs.
template <typename B>
struct Fragments {
  std::uint32_t in[B::kDown][4];
  std::uint32_t weight[B::kAcross / B::kGroup][2 * B::kGroup];

  // A step flips the bits of a place that hold its pair of chunks, whatever the swizzle did to them.
  __device__ void load(std::uint32_t stage, int step) {
    const int lane = B::lane();
    const int flip = step * 2 * kChunkBytes;
    const int in_place = B::place(B::warp_row() + lane % 16, lane / 16) ^ flip;
    const int weight_row = B::kTile.rows + B::warp_output() + lane % 8 + lane / 16 % B::kGroup * 8;
    const int weight_place = B::place(weight_row, lane / 8 % 2) ^ flip;
#pragma unroll
    for (int i = 0; i < B::kDown; ++i) load_matrices(in[i], stage + in_place + i * kMmaRows * B::kRowBytes);
#pragma unroll
    for (int i = 0; i < B::kAcross / B::kGroup; ++i) {
      load_matrices(weight[i], stage + weight_place + i * B::kGroup * kMmaOutputs * B::kRowBytes);
    }
  }
};

template <typename B>
struct Sums {
  float values[B::kDown][B::kAcross][4] = {};

  template <typename T>
  __device__ void add(const Fragments<B>& fragments) {
#pragma unroll
    for (int across = 0; across < B::kAcross; ++across) {
      const std::uint32_t* weight = &fragments.weight[across / B::kGroup][across % B::kGroup * 2];
#pragma unroll
      for (int down = 0; down < B::kDown; ++down) {
        multiply_add<T>(values[down][across], fragments.in[down], weight[0], weight[1]);
      }
    }
  }

  // Stores finish(run) for each run of neighbouring sums, where every kSums of them make one element.
  template <typename Out, int kSums, typename Finish>
  __device__ void store(const ProductOperands& operands, Corner corner, Finish finish) const {
    constexpr int kRun = 2 * B::kGroup;
    const int first_row = corner.row + B::warp_row() + B::lane() / 4;
    const int first_output = corner.output + B::warp_output() + B::lane() % 4 * kRun;
#pragma unroll
    for (int line = 0; line < 2 * B::kDown; ++line) {
      const int row = first_row + line * 8;
      if (row >= operands.rows) return;
      Out* out =
          static_cast<Out*>(operands.out) + (std::int64_t{row} * operands.outputs + first_output) / kSums;
#pragma unroll
      for (int across = 0; across < B::kAcross; across += B::kGroup) {
        float run[kRun];
        for (int i = 0; i < kRun; ++i) run[i] = values[line / 2][across + i / 2][line % 2 * 2 + i % 2];
        Pack<Out, kRun / kSums> pack;
        for (int i = 0; i < kRun / kSums; ++i) pack.set(i, finish(&run[i * kSums]));
        if (first_output + across * kMmaOutputs < operands.outputs)
          pack.store(out + across * kMmaOutputs / kSums);
      }
    }
  }
};

// While a warp multiplies one step's fragments, it loads the next step's, so the one barrier of a stage comes
// before its last step. After it, the stage is free to be filled again.
template <typename T, typename B>
__global__ void __launch_bounds__(B::kThreads, 1) multiply_tile(const ProductOperands operands) {
  extern __shared__ __align__(128) std::byte stages[];
  constexpr int kStages = B::kTile.stages;
  const auto shared = static_cast<std::uint32_t>(__cvta_generic_to_shared(stages));
  const Corner corner = block_corner<B>(operands);

  Copier<B> copier(operands, corner, shared);
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) copier.template copy<1>(0, stage * B::kStageBytes);
  wait_for_copies<kStages - 2>();
  __syncthreads();

  Sums<B> sums;
  Fragments<B> fragments[2];
  fragments[0].load(shared, 0);
  int reading = 0;
  int writing = (kStages - 1) * B::kStageBytes;
#pragma unroll 1
  for (int input = 0; input < operands.inputs; input += B::kTile.inputs) {
#pragma unroll
    for (int step = 0; step < B::kSteps; ++step) {
      const int next = (step + 1) % B::kSteps;
      if (next == 0) {
        wait_for_copies<kStages - 2>();
        __syncthreads();
        writing = reading;
        reading = reading == (kStages - 1) * B::kStageBytes ? 0 : reading + B::kStageBytes;
      }
      fragments[next % 2].load(shared + reading, next);
      if (step < B::kCopySteps) copier.template copy<B::kCopySteps>(step, writing);
      sums.template add<T>(fragments[step % 2]);
    }
  }
  wait_for_copies<0>();  // The last ones only write zeros, but must not outlive the block.

  const auto as_it_is = [](const float* sum) { return *sum; };
  if (operands.output == ProductOutput::kFloat32) {
    sums.template store<float, 1>(operands, corner, as_it_is);
  } else if (operands.output == ProductOutput::kRounded) {
    sums.template store<T, 1>(operands, corner, as_it_is);
  } else {
    sums.template store<T, 2>(operands, corner,
                              [](const float* pair) { return apply_gate(pair[0], pair[1]); });
  }
}

template <typename T, int kIndex = 0>
cudaError_t launch_tile(const ProductOperands& operands, int index, cudaStream_t stream) {
  if constexpr (kIndex == kProductTiles.size()) {
    return cudaErrorInvalidValue;
  } else {
    if (index != kIndex) return launch_tile<T, kIndex + 1>(operands, index, stream);
    using B = Block<kIndex>;
    const dim3 grid(ceil_div(operands.rows, B::kTile.rows) * ceil_div(operands.outputs, B::kTile.outputs));
    return launch(multiply_tile<T, B>, {grid, B::kThreads, stream, B::kTile.shared_bytes()}, operands);
  }
}

}  // namespace

cudaError_t multiply(const ProductOperands& operands, int tile, cudaStream_t stream) {
  return with_half_type(operands.type, [&]<typename T>(T) { return launch_tile<T>(operands, tile, stream); });
}

}  // namespace quire::cuda
