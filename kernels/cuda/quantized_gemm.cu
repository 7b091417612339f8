// In each mma.sync, a panel of the weight is the 16 x 16 operand, and 8 rows of `in` are the other. A kernel
// is compiled for a warp's share alone: the grid of warps and the stages are run-time values, so tiles cost
// no compile time.
//
// A stage holds the rows of `in`, swizzled, and then [panel][chain] bricks. Rows and panels that the GEMM
// lacks are not copied, and whatever lies in their place goes into sums that are not stored.
#include <utility>

#include "kernels/cuda/quantized_gemm.cuh"

namespace quire::cuda {
namespace {

constexpr int kChunkBytes = 16;
constexpr int kBlockBytes = kBlockWeights * 2;  // Of `in`.

// A warp's share. It unpacks kBlocks blocks at once, and skips each band of kBandRows rows that is empty.
template <int kChainsOfStage, int kRowsOfWarp, int kRowsOfBand, int kBlocksAtOnce>
struct Share {
  static constexpr int kStageChains = kChainsOfStage;
  static constexpr int kRows = kRowsOfWarp;
  static constexpr int kBandRows = kRowsOfBand;
  static constexpr int kBlocks = kBlocksAtOnce;
  static constexpr int kPanels = warp_panels(kStageChains);
  static constexpr int kMostThreads = kStageChains > 1 ? 512 : 256;
};

using Decode = Share<kChains, kRowsOfLink, kRowsOfLink, kBrickBlocks>;
using FewRows = Share<kChains, kFewWarpRows, 16, 2>;
using ManyRows = Share<1, kManyWarpRows, 32, 1>;

// Makes the compiler hold a value in a register, where it would work it out again in every turn of a loop.
template <typename T>
__device__ T kept(T value) {
  if constexpr (sizeof(T) == 8) {  // NOLINT(bugprone-branch-clone): the constraints differ.
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

template <typename W>
constexpr int kRowBytes = W::kStageChains * kBrickInputs * 2;

template <typename W>
__device__ unsigned place_of(unsigned row, unsigned chunk) {
  return row * kRowBytes<W> + (chunk ^ row % 8) * kChunkBytes;
}

// Goes through a panel's bricks: one chain after the other, or with kAtOnce = kChains, the first for them
// all.
struct ChainWalk {
  int bricks;
  int brick = 0;

  // Whether it has left a chain.
  template <int kAtOnce = 1>
  __device__ bool advance() {
    brick += kChains;
    if (kAtOnce > 1 || brick < bricks) return false;
    brick = brick % kChains + 1;
    return true;
  }
};

// Asks the block's share of operands.prefetch_bytes into L2: the start of each of its panels.
__device__ void prefetch_bricks_ahead(const GemmOperands& operands, int stride, int tile_outputs,
                                      Corner corner) {
  const int output = corner.output + threadIdx.x * kPanelOutputs;
  if (operands.prefetch_bytes == 0 || corner.row > 0) return;
  if (output >= min(operands.outputs, corner.output + tile_outputs)) return;
  const int chunks = operands.prefetch_bytes / kChunkBytes / ceil_div(operands.outputs, kPanelOutputs);
  prefetch_to_l2(static_cast<const char*>(operands.weight) + std::int64_t{output / kPanelOutputs} * stride,
                 min(stride, max(chunks, 1) * kChunkBytes));
}

// A warp copies whole bricks, and a thread keeps to one chunk of the rows.
template <typename W>
class StageCopier {
 public:
  __device__ StageCopier(const GemmOperands& operands, int brick_bytes, const GemmTile& tile, Corner corner,
                         int rows)
      : walk_{ceil_div(operands.inputs, kBrickInputs)},
        left_(ceil_div(walk_.bricks, W::kStageChains)),
        brick_bytes_(brick_bytes),
        row_bytes_(operands.inputs * 2) {
    const int lane_offset = threadIdx.x % kWarpThreads * kChunkBytes;
    const int warp = threadIdx.x / kWarpThreads;
    const int chain = warp % W::kStageChains;
    const int panel = corner.output / kPanelOutputs + warp / W::kStageChains;
    panels_left_ = ceil_div(min(corner.output + tile.outputs, operands.outputs), kPanelOutputs) - panel;
    end_brick_ = kept(panels_left_ > 0 ? walk_.bricks - chain : 0);
    lane_bytes_ = kept(brick_bytes - lane_offset);
    brick_to_ = kept(tile.rows * kRowBytes<W> + warp * brick_bytes + lane_offset);
    brick_from_ = kept(static_cast<const char*>(operands.weight) +
                       (std::int64_t{panel} * walk_.bricks + chain) * brick_bytes + lane_offset);

    const int row = threadIdx.x / kRowChunks;
    const int chunk = threadIdx.x % kRowChunks;
    rows_left_ = kept(rows - row);
    chunk_bytes_ = kept(row_bytes_ - chunk * kChunkBytes);
    row_to_ = kept(place_of<W>(row, chunk));
    row_from_ = kept(static_cast<const char*>(operands.in) + std::int64_t{corner.row + row} * row_bytes_ +
                     chunk * kChunkBytes);
  }

  // Commits a group of copies, even after the last stage.
  __device__ void copy(std::uint32_t stage) {
    if (left_ > 0) {
      if (walk_.brick < end_brick_) copy_bricks(stage + brick_to_);
      copy_rows(stage);
      walk_.advance<W::kStageChains>();
      // So that the next kernel's weights use memory when that would otherwise stand idle.
      if (--left_ == 0) let_next_kernel_start();
    }
    commit_copies();
  }

 private:
  static constexpr int kRowChunks = kRowBytes<W> / kChunkBytes;
  static constexpr int kPassBytes = kWarpThreads * kChunkBytes;

  // With a chain each, there is a warp for every brick.
  __device__ void copy_bricks(std::uint32_t to) const {
    const int warps = blockDim.x / kWarpThreads;
    const char* from = brick_from_ + static_cast<unsigned>(walk_.brick * brick_bytes_);
    int panel = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int done = 0; done < kMostBrickBytes; done += kPassBytes)
        copy_async_if(done < lane_bytes_, to + done, from + done);
      to += warps * brick_bytes_;
      from += warps * walk_.bricks * brick_bytes_;
      panel += warps;
    } while (W::kStageChains == 1 && panel < panels_left_);
  }

  // A pass is 4 rows or a multiple of 8, so it flips at most one bit of the swizzle.
  __device__ void copy_rows(std::uint32_t stage) const {
    const int pass_rows = blockDim.x / kRowChunks;
    const unsigned offset = walk_.brick * kBrickInputs * 2;
    const int bytes = static_cast<int>(offset) < chunk_bytes_ ? kChunkBytes : 0;
    const char* from = row_from_ + offset;
    std::uint32_t to = stage + row_to_;
#pragma unroll 1
    for (int row = 0; row < rows_left_; row += pass_rows) {
      copy_async(to, from, bytes);
      to = (to ^ pass_rows % 8 * kChunkBytes) + pass_rows * kRowBytes<W>;
      from += pass_rows * row_bytes_;
    }
  }

  ChainWalk walk_;  // At the stage's first brick.
  int left_;        // Stages.
  int brick_bytes_;
  int row_bytes_;
  int panels_left_;  // These are all from the thread's first chunk on.
  int end_brick_;
  int lane_bytes_;
  int rows_left_;
  int chunk_bytes_;
  std::uint32_t brick_to_;
  std::uint32_t row_to_;
  const char* brick_from_;
  const char* row_from_;
};

template <typename W>
using WarpSums = float[W::kRows / kRowsOfLink][W::kPanels][4];

// `in` is the lane's address for load_matrices at the warp's first row and input, and `bytes` are those of
// the warp's bricks.
template <typename T, typename E, typename W, int... kPanel>
__device__ __forceinline__ void add_bricks(const BrickLayout& layout, const std::byte* bytes,
                                           std::uint32_t in, int rows, WarpSums<W>& sums,
                                           std::integer_sequence<int, kPanel...> /*panels*/) {
  const Brick<T, E> bricks[] = {{layout, bytes + kPanel * layout.bytes}...};
#pragma unroll 1
  for (int first = 0; first < kBrickBlocks; first += W::kBlocks) {
    std::uint32_t links[W::kPanels][W::kBlocks * kBlockLinks][4];
    (bricks[kPanel].unpack(first, links[kPanel]), ...);
#pragma unroll
    for (int band = 0; band < W::kRows; band += W::kBandRows) {
      if (band > 0 && band >= rows) break;
#pragma unroll
      for (int block = 0; block < W::kBlocks; ++block) {
        const std::uint32_t at =
            (in ^ block % 2 * kBlockBytes ^ first * kBlockBytes) + block / 2 * 2 * kBlockBytes;
#pragma unroll
        for (int row = band; row < band + W::kBandRows; row += kRowsOfLink) {
          std::uint32_t values[4];
          load_matrices(values, at + row * kRowBytes<W>);
#pragma unroll
          for (int link = 0; link < kBlockLinks; ++link) {
            (multiply_add<T>(sums[row / kRowsOfLink][kPanel], links[kPanel][block * kBlockLinks + link],
                             values[2 * link], values[2 * link + 1]),
             ...);
          }
        }
      }
    }
  }
}

template <typename W, typename Body>
__device__ void for_each_sum(Body body) {
#pragma unroll
  for (int i = 0; i < W::kRows / kRowsOfLink * W::kPanels * 4; ++i)
    body(i / 4 / W::kPanels, i / 4 % W::kPanels, i % 4);
}

template <typename T, typename W>
__global__ void __launch_bounds__(W::kMostThreads, 1)
    multiply_bricks(GemmOperands operands, const BrickLayout layout, const GemmTile tile, int stage_bytes) {
  extern __shared__ __align__(kStageAlignment) std::byte stages[];
  const auto shared = static_cast<std::uint32_t>(__cvta_generic_to_shared(stages));
  const int stride = panel_bytes(layout, operands.inputs);
  // A decode's warp may have as few as 8 bricks, beside which divisions would count.
  const bool is_one_tile_high = !operands.groups.list && operands.rows <= tile.rows;
  Corner corner = is_one_tile_high ? Corner{0, static_cast<int>(blockIdx.x) * tile.outputs}
                                   : corner_of_block(operands, tile, blockIdx.x);
  prefetch_bricks_ahead(operands, stride, tile.outputs, corner);
  wait_for_previous_kernel();

  RowGroup group{.rows = min(tile.rows, operands.rows - corner.row)};
  if (operands.groups.list) {
    group = operands.groups.list[corner.row / tile.rows];
    if (group.rows == 0) return;
    corner.row = group.first_row;
    operands.weight = static_cast<const char*>(operands.weight) +
                      std::int64_t{group.expert} * ceil_div(operands.outputs, kPanelOutputs) * stride;
  }

  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int chain = warp % W::kStageChains;
  const int across_bits = __ffs(tile.warps_across) - 1;  // A tile's sizes are powers of two.
  const int first_panel = (warp / W::kStageChains & (tile.warps_across - 1)) * W::kPanels;
  const int first_row = (warp / W::kStageChains >> across_bits) * W::kRows;
  const int rows = uniform(group.rows) - first_row;
  const int lane = threadIdx.x % kWarpThreads;
  const std::uint32_t in =
      kept(shared + place_of<W>(first_row + lane % 8, lane / 8) + chain * kBrickInputs * 2);
  const int bricks_offset =
      kept(tile.rows * kRowBytes<W> + (first_panel * W::kStageChains + chain) * layout.bytes);
  const int end_brick = kept(rows > 0 ? ceil_div(operands.inputs, kBrickInputs) - chain : 0);

  static_assert(kMostQuantizedStages - 2 <= 2);
  // The first turns only copy. After that, each refills the stage that the turn before it read.
  StageCopier<W> copier(operands, layout.bytes, tile, corner, group.rows);
  ChainWalk walk{ceil_div(operands.inputs, kBrickInputs)};
  WarpSums<W> sums = {};
  WarpSums<W> totals = {};
  int stage = 0;
#pragma unroll 1
  for (int turn = 1 - tile.stages; turn < ceil_div(walk.bricks, W::kStageChains); ++turn) {
    if (turn >= 0) {
      wait_for_copies_but(tile.stages - 2);
      __syncthreads();
    }
    copier.copy(shared + stage);
    stage = stage == (tile.stages - 1) * stage_bytes ? 0 : stage + stage_bytes;
    if (turn < 0) continue;
    if (walk.brick < end_brick) {
      with_encoding(layout, [&]<typename E>(E) {
        add_bricks<T, E, W>(layout, stages + stage + bricks_offset, in + stage, rows, sums,
                            std::make_integer_sequence<int, W::kPanels>());
      });
    }
    if (walk.advance<W::kStageChains>()) {
      for_each_sum<W>([&](int down, int panel, int i) {
        totals[down][panel][i] += sums[down][panel][i];
        sums[down][panel][i] = 0;
      });
    }
  }
  __syncthreads();

  // [chain][row][output], in place of the stages.
  const int row_floats = tile.outputs + kStagedPadding;
  const int chain_floats = tile.rows * row_floats;
  auto* const staged = reinterpret_cast<float*>(stages);
  float* const own = staged + chain * chain_floats + first_row * row_floats + first_panel * kPanelOutputs;
  for_each_sum<W>([&](int down, int panel, int i) {
    if (down * kRowsOfLink >= rows) return;
    own[down * kRowsOfLink * row_floats + panel * kPanelOutputs + staged_offset(i, row_floats)] =
        W::kStageChains == 1 ? totals[down][panel][i] : sums[down][panel][i];
  });
  __syncthreads();

  const int row_bits = __ffs(tile.outputs / 4) - 1;  // Of a row's threads.
  const int output = threadIdx.x * 4 & (tile.outputs - 1);
  store_rows<T>(operands, group.expert, corner, output, threadIdx.x >> row_bits, blockDim.x >> row_bits,
                group.rows, [&](int row) {
                  Pack<float, 4> total{};
#pragma unroll
                  for (int each = 0; each < W::kStageChains; ++each) {
                    const auto sum =
                        Pack<float, 4>::load(staged + each * chain_floats + row * row_floats + output);
                    for (int i = 0; i < 4; ++i) total.elements[i] += sum[i];
                  }
                  return total;
                });
}

}  // namespace

cudaError_t multiply_quantized(const GemmOperands& operands, const GemmTile& tile, Queue queue) {
  int device = 0;
  int max_shared_bytes = 0;
  cudaError_t status = cudaGetDevice(&device);
  if (status == cudaSuccess) {
    status = cudaDeviceGetAttribute(&max_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  }
  if (status != cudaSuccess) return status;
  if (!operands.scheme || !tile.serves(operands.scheme, max_shared_bytes)) return cudaErrorInvalidValue;

  const int stage_bytes = tile.stage_bytes(operands.scheme);
  GemmTile fitted = tile;
  fitted.stages = std::min(tile.stages, max_shared_bytes / stage_bytes);
  const auto kernel = with_half_type(operands.type, [&]<typename T>(T) {
    if (tile.chains() == 1) return &multiply_bricks<T, ManyRows>;
    return tile.rows > Decode::kRows ? multiply_bricks<T, FewRows> : multiply_bricks<T, Decode>;
  });
  const LaunchShape shape{
      .grid = dim3(operands.tiles_down(tile.rows) * ceil_div(operands.outputs, tile.outputs)),
      .threads = tile.warps_down * tile.warps_across * tile.chains() * kWarpThreads,
      .queue = queue,
      .shared_bytes = fitted.stages * stage_bytes,
      .most_shared_bytes = max_shared_bytes};
  return launch(kernel, shape, operands, BrickLayout(*operands.scheme), fitted, stage_bytes);
}

}  // namespace quire::cuda
