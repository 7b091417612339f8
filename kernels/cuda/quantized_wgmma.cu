// A persistent kernel. Two warpgroups unpack 64 outputs each into registers, half a brick at a time, while
// the tensor cores multiply the half before by the tile's rows in shared memory. The last warp fills a ring
// of stages by TMA. A stage holds `in` as [panel][row], and then the warps' bricks.
//
// In a tile of fewer rows than the instruction, wgmma reads whatever follows them in the stage, into sums
// that are not stored.
#include <algorithm>

#include "kernels/cuda/gemm_wgmma_ptx.cuh"
#include "kernels/cuda/quantized_gemm.cuh"
#include "kernels/cuda/quantized_wgmma.h"
#include "kernels/cuda/tensor_map.h"

namespace quire::cuda {
namespace {

using Tile = QuantizedWgmmaTile;

constexpr int kConsumerWarps = Tile::kOutputs / kPanelOutputs;
constexpr int kConsumerThreads = kConsumerWarps * kWarpThreads;
constexpr int kThreads = kConsumerThreads + kWarpThreads;
constexpr int kPanelLinks = kPanelInputs / kLinkInputs;

__device__ std::byte* shared_memory() {
  extern __shared__ __align__(WgmmaTile::kAlignment) std::byte swizzled_bytes[];
  return swizzled_bytes;
}

// What the host works out for a launch. A task is one cluster's work.
struct Schedule {
  Schedule(const GemmOperands& gemm, const Tile& gemm_tile)
      : operands(gemm),
        layout(*gemm.scheme),
        tile(gemm_tile),
        task{.rows = tile.rows, .outputs = Tile::kOutputs * sharers()},
        tasks(gemm.tiles_down(task.rows) * ceil_div(gemm.outputs, task.outputs)),
        bricks(ceil_div(gemm.inputs, kBrickInputs)),
        stage_bytes(tile.stage_bytes(layout)),
        stages(tile.stages(layout)),
        totals(stages * stage_bytes),
        barriers(totals + tile.totals_bytes()),
        eviction(gemm.tiles_down(task.rows) == 1 ? Eviction::kFirst : Eviction::kNormal) {}

  constexpr int sharers() const { return tile.teamwork == Teamwork::kSharedRows ? 2 : 1; }
  constexpr bool splits() const { return tile.teamwork == Teamwork::kChainEach; }

  __device__ int rank() const { return blockIdx.x & (tile.cluster_blocks() - 1); }
  __device__ int first_chain() const { return splits() ? rank() : 0; }
  __device__ int end_chain() const { return splits() ? rank() + 1 : kChains; }
  __device__ int first_task() const { return blockIdx.x / tile.cluster_blocks(); }

  __device__ Corner corner_of(int number) const {
    Corner corner = corner_of_block(operands, task, number);
    if (sharers() > 1) corner.output += rank() * Tile::kOutputs;
    return corner;
  }

  GemmOperands operands;
  BrickLayout layout;
  Tile tile;
  GemmTile task;
  int tasks;
  int bricks;  // In a panel.
  int stage_bytes;
  int stages;
  int totals;  // These two are offsets in shared memory.
  int barriers;
  Eviction eviction;  // A weight that is read once should not push the activations out of L2.
};

// Calls body(corner, group) for each of the block's tiles that has rows. Whole warps call it.
template <typename Body>
__device__ __forceinline__ void for_each_tile(const Schedule& schedule, Body body) {
#pragma unroll 1
  for (int task = schedule.first_task(); task < schedule.tasks;
       task += gridDim.x / schedule.tile.cluster_blocks()) {
    const Corner corner = schedule.corner_of(task);
    const RowGroup group = schedule.operands.rows_of_tile(corner.row, schedule.tile.rows);
    if (const int rows = uniform(group.rows); rows > 0) {
      const int row = uniform(group.first_row);
      body(Corner{row, uniform(corner.output)}, RowGroup{uniform(group.expert), row, rows});
    }
  }
}

// A thread's place in the ring.
class Place {
 public:
  __device__ explicit Place(const Schedule& schedule, int index = 0) : schedule_(&schedule), index_(index) {}

  __device__ void advance() {
    if (++index_ < schedule_->stages) return;
    index_ = 0;
    lap_parity_ ^= 1;
  }

  __device__ const std::byte* in() const { return shared_memory() + index_ * schedule_->stage_bytes; }
  __device__ const std::byte* bricks() const { return in() + schedule_->tile.in_bytes(); }
  __device__ std::uint32_t full() const {
    return address_of(shared_memory()[schedule_->barriers + index_ * 16]);
  }
  __device__ std::uint32_t empty() const { return full() + 8; }

  // The producer's, before it fills the stage.
  __device__ void claim() const {
    wait_for_phase(empty(), lap_parity_ ^ 1);
    arrive_expecting(full(), schedule_->tile.in_bytes() + kConsumerWarps * schedule_->layout.bytes);
  }

  // A consumer warp may read the stage between these two. Every block that shares the rows writes to it.
  __device__ void wait_until_full() const {
    wait_for_phase(full(), lap_parity_);
    __syncwarp();
  }
  __device__ void release() const {
    const int lane = threadIdx.x % kWarpThreads;
    __syncwarp();
    if (schedule_->sharers() == 1) {
      if (lane == 0) arrive(empty());
    } else if (lane < schedule_->sharers()) {
      arrive_in_block(empty(), lane);
    }
  }

 private:
  const Schedule* schedule_;
  int index_;
  std::uint32_t lap_parity_ = 0;
};

// The panels of one tile. One past the weight's last is a copy of that, so that every stage has the same
// bytes.
class Panels {
 public:
  __device__ Panels(const Schedule& schedule, int expert, int first_output) : schedule_(schedule) {
    const int panels = ceil_div(schedule.operands.outputs, kPanelOutputs);
    const int stride = schedule.bricks * schedule.layout.bytes;
    const int first = min(first_output / kPanelOutputs, panels - 1);
    first_ =
        static_cast<const char*>(schedule.operands.weight) + (std::int64_t{expert} * panels + first) * stride;
#pragma unroll
    for (int i = 0; i < kConsumerWarps; ++i) offsets_[i] = min(i, panels - 1 - first) * stride;
  }

  __device__ void copy_ahead(int brick, const Place& place) const {
    const int bytes = schedule_.layout.bytes;
#pragma unroll
    for (int i = 0; i < kConsumerWarps; ++i) {
      copy_bytes(address_of(*place.bricks()) + i * bytes, first_ + (offsets_[i] + brick * bytes), bytes,
                 place.full(), schedule_.eviction);
    }
  }

 private:
  const Schedule& schedule_;
  const char* first_;
  unsigned offsets_[kConsumerWarps];
};

__device__ void copy_in(const Schedule& schedule, const CUtensorMap& in, const Place& place, int row,
                        int brick) {
  const bool shares = schedule.sharers() > 1;
#pragma unroll 1
  for (int panel = shares ? schedule.rank() : 0; panel < 2; panel += schedule.sharers()) {
    share_box(address_of(*place.in()) + panel * schedule.tile.in_bytes() / 2, in,
              {brick * kBrickInputs + panel * kPanelInputs, row, 0, 0}, place.full(), shares ? 0b11 : 0,
              Eviction::kNormal);
  }
}

// Calls body(brick) for the block's share of a panel, in order, as long as that gives true.
template <typename Body>
__device__ void for_each_brick(const Schedule& schedule, Body body) {
#pragma unroll 1
  for (int chain = schedule.first_chain(); chain < schedule.end_chain(); ++chain) {
#pragma unroll 1
    for (int brick = chain; brick < schedule.bricks; brick += kChains) {
      if (!body(brick)) return;
    }
  }
}

// The first lap's weights are on their way before the kernel ahead has ended, unless that chooses the
// experts.
__device__ void produce(const Schedule& schedule, const CUtensorMap& in) {
  int early_stages = 0;
  if (is_elected()) prefetch_map_ahead(in);
  if (!schedule.operands.groups.list) {
    const Panels panels(schedule, 0, schedule.corner_of(schedule.first_task()).output);
    for_each_brick(schedule, [&](int brick) {
      const Place place(schedule, early_stages);
      if (is_elected()) {
        place.claim();
        panels.copy_ahead(brick, place);
      }
      __syncwarp();
      return ++early_stages < schedule.stages;
    });
  }
  wait_for_previous_kernel();

  Place place(schedule);
  for_each_tile(schedule, [&](Corner corner, const RowGroup& group) {
    const Panels panels(schedule, group.expert, corner.output);
    for_each_brick(schedule, [&](int brick) {
      if (is_elected()) {
        if (early_stages == 0) {
          place.claim();
          panels.copy_ahead(brick, place);
        }
        copy_in(schedule, in, place, corner.row, brick);
      }
      __syncwarp();
      early_stages = max(early_stages - 1, 0);
      place.advance();
      return true;
    });
  });
  let_next_kernel_start();
}

// No product is left running from one brick to the next. That gains nothing on an H100, and ptxas would keep
// registers for it in every encoding's loop at once.
template <typename T, typename E, int kRowBlocks>
__device__ __forceinline__ void add_chain(const Schedule& schedule, int chain, int warp, Place& place,
                                          float (&sums)[kRowBlocks][4]) {
  pin(sums);
#pragma unroll 1
  for (int index = chain; index < schedule.bricks; index += kChains, place.advance()) {
    place.wait_until_full();
    const Brick<T, E> brick(schedule.layout, place.bricks() + warp * schedule.layout.bytes);
    std::uint32_t links[2][kPanelLinks][4];
#pragma unroll
    for (int panel = 0; panel < 2; ++panel) {
      const std::uint64_t in =
          describe_matrix<kPanelRowBytes, 16>(address_of(*place.in()) + panel * schedule.tile.in_bytes() / 2);
      brick.unpack(panel * kPanelLinks / kBlockLinks, links[panel]);
      pin(links[panel]);
      start_products();
#pragma unroll
      for (int link = 0; link < kPanelLinks; ++link) {
        multiply_async<T, true, false>(sums, links[panel][link], in + link * kLinkInputs * 2 / 16);
      }
      commit_products();
    }
    wait_for_products<0>();
    place.release();
  }
  pin(sums);
}

// With a chain each, the blocks take turns with the rows, and add up all their totals.
template <typename T>
__device__ void store_tile(const Schedule& schedule, const float* totals, int warpgroup, Corner corner,
                           const RowGroup& group) {
  constexpr int kRowThreads = kWgmmaRows / 4;
  constexpr int kPassRows = kWarpgroupThreads / kRowThreads;
  const int output = warpgroup * kWgmmaRows + threadIdx.x % kRowThreads * 4;
  const int parts = schedule.splits() ? kChains : 1;
  const int first_row = schedule.first_chain() * kPassRows + threadIdx.x % kWarpgroupThreads / kRowThreads;
  const auto meet = [&] { schedule.splits() ? sync_cluster() : wait_at_named_barrier(1, kConsumerThreads); };
  meet();
  store_rows<T>(schedule.operands, group.expert, corner, output, first_row, parts * kPassRows, group.rows,
                [&](int row) {
                  const float& first = totals[row * Tile::kRowFloats + output];
                  if (!schedule.splits()) return Pack<float, 4>::load(&first);
                  Pack<float, 4> total{};
#pragma unroll
                  for (int rank = 0; rank < kChains; ++rank) {
                    const Pack<float, 4> sum = load_from_block(address_of(first), rank);
                    for (int i = 0; i < 4; ++i) total.elements[i] += sum[i];
                  }
                  return total;
                });
  __syncwarp();
  meet();
}

template <typename T, int kRowBlocks>
__device__ __forceinline__ void consume(const Schedule& schedule, int warp) {
  auto* const totals = reinterpret_cast<float*>(shared_memory() + schedule.totals);
  Place place(schedule);
  wait_for_previous_kernel();
  for_each_tile(schedule, [&](Corner corner, const RowGroup& group) __attribute__((always_inline)) {
#pragma unroll 1
    for (int chain = schedule.first_chain(); chain < schedule.end_chain(); ++chain) {
      float sums[kRowBlocks][4] = {};
      with_encoding(schedule.layout,
                    [&]<typename E>(E) { add_chain<T, E>(schedule, chain, warp, place, sums); });
#pragma unroll
      for (int i = 0; i < kRowBlocks * 4; ++i) {
        if (kRowBlocks == 4 && i / 4 * kRowsOfLink >= schedule.tile.rows) break;
        float& total = totals[i / 4 * kRowsOfLink * Tile::kRowFloats + warp * kPanelOutputs +
                              staged_offset(i % 4, Tile::kRowFloats)];
        total = (chain > schedule.first_chain() ? total : 0) + sums[i / 4][i % 4];
      }
    }
    store_tile<T>(schedule, totals, warp / kWarpgroupWarps, corner, group);
  });
}

template <typename T, int kRows>
__global__ void __launch_bounds__(kThreads, kRows < Tile::kMostRows ? 2 : 1)
    multiply_bricks_by_wgmma(const __grid_constant__ Schedule schedule,
                             const __grid_constant__ CUtensorMap in) {
  if (threadIdx.x < schedule.stages) {
    const Place place(schedule, threadIdx.x);
    init_barrier(place.full(), 1);
    init_barrier(place.empty(), kConsumerWarps * schedule.sharers());
  }
  schedule.sharers() > 1 ? sync_cluster() : __syncthreads();

  const int warp = uniform(threadIdx.x / kWarpThreads);
  if (warp < kConsumerWarps) {
    consume<T, kRows / kRowsOfLink>(schedule, warp);
  } else {
    produce(schedule, in);
    for (int i = 0; schedule.splits() && i < 2; ++i)
      sync_cluster();  // Those of store_tile, for the one task.
  }
  if (schedule.sharers() > 1) sync_cluster();  // The other block may still arrive at a barrier here.
}

template <typename T>
auto kernel_for(const Tile& tile) {
  if (tile.rows <= 32) return &multiply_bricks_by_wgmma<T, 32>;
  return tile.rows == 64 ? multiply_bricks_by_wgmma<T, 64> : multiply_bricks_by_wgmma<T, Tile::kMostRows>;
}

LaunchShape shape_of(const Tile& tile, int blocks, Queue queue) {
  return {.grid = dim3(blocks),
          .threads = kThreads,
          .queue = queue,
          .shared_bytes = tile.shared_bytes,
          .most_shared_bytes = kWholeSharedBytes,
          .cluster_blocks = tile.cluster_blocks()};
}

}  // namespace

cudaError_t count_resident_blocks(const Tile& tile, int multiprocessors, int& blocks) {
  return count_resident_blocks(kernel_for<__nv_bfloat16>(tile),
                               shape_of(tile, tile.cluster_blocks(), nullptr),
                               multiprocessors * tile.blocks_of_multiprocessor(), blocks);
}

cudaError_t multiply_by_wgmma(const GemmOperands& operands, const Tile& tile, int most_blocks, Queue queue) {
  if (operands.rows == 0) return cudaSuccess;
  if (!operands.scheme || most_blocks == 0 || (operands.groups.list && tile.teamwork != Teamwork::kAlone))
    return cudaErrorInvalidValue;
  const cuuint64_t row_bytes = operands.inputs * 2;
  const cuuint64_t rows = operands.rows;
  const TensorLayout<4> layout{.sizes = {row_bytes / 2, rows, 1, 1},
                               .strides = {row_bytes, rows * row_bytes, rows * row_bytes},
                               .box = {kPanelInputs, static_cast<cuuint32_t>(tile.rows), 1, 1},
                               .promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B};
  CUtensorMap in;
  if (const cudaError_t status = map_tensor(operands.in, layout, in); status != cudaSuccess) return status;

  const Schedule schedule(operands, tile);
  const int blocks = schedule.tasks * tile.cluster_blocks();
  const auto kernel = with_half_type(operands.type, [&]<typename T>(T) { return kernel_for<T>(tile); });
  const bool is_persistent = !schedule.splits() && !operands.yields;
  return launch(kernel, shape_of(tile, is_persistent ? std::min(blocks, most_blocks) : blocks, queue),
                schedule, in);
}

}  // namespace quire::cuda
