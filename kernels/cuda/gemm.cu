// One kernel template serves every tile of a plain weight. In each mma.sync, `in` is the 16 x 16 operand and
// the weight the 16 x 8 one, so a lane's two sums are neighbours in a row of the result.
#include "kernels/cuda/curve.cuh"
#include "kernels/cuda/gemm_stages.cuh"
#include "kernels/cuda/quantized_gemm.h"

namespace quire::cuda {
namespace {

// A warp's rows of `in`, for the stage's inputs from 16 * slice on. A slice flips the bits of a place that
// hold its pair of chunks, whatever the swizzle did to them.
template <typename B>
__device__ void load_in(std::uint32_t (&in)[B::kDown][4], std::uint32_t stage, int slice) {
  const int place = B::place(B::warp_row() + B::lane() % 16, B::lane() / 16) ^ slice * 2 * kChunkBytes;
#pragma unroll
  for (int i = 0; i < B::kDown; ++i) load_matrices(in[i], stage + place + i * kMmaRows * B::kRowBytes);
}

// A warp's operands for one step, which is 16 inputs.
template <typename T, typename B>
struct Fragments {
  std::uint32_t in[B::kDown][4];
  std::uint32_t weight[B::kAcross / B::kBundle][2 * B::kBundle];

  __device__ void load(std::uint32_t stage, int step) {
    load_in<B>(in, stage, step);
    const int lane = B::lane();
    const int row = B::kTile.rows + B::warp_output() + lane % 8 + lane / 16 % B::kBundle * 8;
    const int place = B::place(row, lane / 8 % 2) ^ step * 2 * kChunkBytes;
#pragma unroll
    for (int i = 0; i < B::kAcross / B::kBundle; ++i) {
      load_matrices(weight[i], stage + place + i * B::kBundle * kMmaOutputs * B::kRowBytes);
    }
  }

  __device__ void add_to(float (&sums)[B::kDown][B::kAcross][4]) const {
#pragma unroll
    for (int across = 0; across < B::kAcross; ++across) {
      const std::uint32_t* pairs = &weight[across / B::kBundle][across % B::kBundle * 2];
#pragma unroll
      for (int down = 0; down < B::kDown; ++down) {
        multiply_add<T>(sums[down][across], in[down], pairs[0], pairs[1]);
      }
    }
  }
};

template <typename B>
struct Sums {
  static constexpr int kRun = 2 * B::kBundle;  // A lane's sums of neighbouring outputs.

  float values[B::kDown][B::kAcross][4] = {};

  __device__ void add_bias(const GemmOperands& operands, int expert, Corner corner) {
    const bool gated = operands.output == GemmOutput::kGated;
    const int first_output = corner.output + B::warp_output() + B::lane() % 4 * kRun;
#pragma unroll
    for (int i = 0; i < 2 * B::kAcross; ++i) {
      const int output = first_output + i / kRun * B::kBundle * kMmaOutputs + i % kRun;
      const float bias = operands.bias_at(expert, gated ? i % 2 : 0, gated ? output / 2 : output);
#pragma unroll
      for (int line = 0; line < B::kWarpRows / 8; ++line)
        values[line / 2][i / 2][line % 2 * 2 + i % 2] += bias;
    }
  }

  // Stores finish(run) for each run of neighbouring sums, where every kSums of them make one element.
  template <typename Out, int kSums, typename Finish>
  __device__ void store(const GemmOperands& operands, Corner corner, Finish finish) const {
    const int first_row = corner.row + B::warp_row() + B::lane() / 4;
    const int first_output = corner.output + B::warp_output() + B::lane() % 4 * kRun;
#pragma unroll
    for (int line = 0; line < B::kWarpRows / 8; ++line) {
      const int row = first_row + line * 8;
      if (row >= operands.rows) return;
      Out* out =
          static_cast<Out*>(operands.out) + std::int64_t{row} * operands.out_stride() + first_output / kSums;
#pragma unroll
      for (int across = 0; across < B::kAcross; across += B::kBundle) {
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
__global__ void __launch_bounds__(B::kThreads, 1) multiply_tile(GemmOperands operands) {
  extern __shared__ __align__(128) std::byte stages[];
  constexpr int kStages = B::kTile.stages;
  const auto shared = static_cast<std::uint32_t>(__cvta_generic_to_shared(stages));
  constexpr GemmTile kTile = B::kTile;
  Corner corner = corner_of_block(operands, kTile, blockIdx.x);
  prefetch_weight_ahead<B>(operands, corner);
  wait_for_previous_kernel();

  // A group is an ordinary GEMM that starts at the block's corner.
  RowGroup group;
  if (operands.groups.list) {
    group = operands.groups.list[corner.row / B::kTile.rows];
    if (group.rows == 0) return;
    corner.row = group.first_row;
    operands.rows = group.first_row + group.rows;
    operands.weight = static_cast<const char*>(operands.weight) +
                      std::int64_t{group.expert} * operands.outputs * operands.inputs * 2;
  }

  RowCopier<B> copier(operands, corner, shared);
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) copier.template copy<1>(0, stage * B::kStageBytes);
  wait_for_copies<kStages - 2>();
  __syncthreads();

  Sums<B> sums;
  Fragments<T, B> fragments[2];
  fragments[0].load(shared, 0);
  int reading = 0;
  int writing = (kStages - 1) * B::kStageBytes;
#pragma unroll 1
  for (int input = 0; input < operands.inputs; input += B::kTile.inputs) {
    // After the last copy, so that the next kernel's weights use memory when that would otherwise stand idle.
    if (input + kStages * B::kTile.inputs >= operands.inputs) let_next_kernel_start();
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
      fragments[step % 2].add_to(sums.values);
    }
  }
  wait_for_copies<0>();  // The last ones only write zeros, but must not outlive the block.

  if (operands.bias) sums.add_bias(operands, group.expert, corner);
  if (operands.nonlinearity) apply_curve(*operands.nonlinearity, sums.values);
  const auto as_it_is = [](const float* sum) { return *sum; };
  if (operands.output == GemmOutput::kFloat32) {
    sums.template store<float, 1>(operands, corner, as_it_is);
  } else if (operands.output == GemmOutput::kRounded) {
    sums.template store<T, 1>(operands, corner, as_it_is);
  } else {
    sums.template store<T, 2>(
        operands, corner, [&](const float* pair) { return activate(operands.activation, pair[0], pair[1]); });
  }
}

template <typename T, int kIndex = 0>
cudaError_t launch_tile(const GemmOperands& operands, int index, Queue queue) {
  if constexpr (kIndex == kPlainTiles.size()) {
    return cudaErrorInvalidValue;
  } else {
    if (index != kIndex) return launch_tile<T, kIndex + 1>(operands, index, queue);
    using B = Block<kIndex>;
    const dim3 grid(operands.tiles_down(B::kTile.rows) * ceil_div(operands.outputs, B::kTile.outputs));
    return launch(multiply_tile<T, B>, {grid, B::kThreads, queue, B::kTile.stages * B::kStageBytes},
                  operands);
  }
}

}  // namespace

cudaError_t multiply(const GemmOperands& operands, int tile, Queue queue) {
  if (operands.scheme) return multiply_quantized(operands, kGemmTiles.at(tile), queue);
  return with_half_type(operands.type, [&]<typename T>(T) { return launch_tile<T>(operands, tile, queue); });
}

}  // namespace quire::cuda
