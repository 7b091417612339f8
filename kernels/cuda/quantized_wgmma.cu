// A persistent kernel. Two warpgroups unpack 64 outputs each into registers, and multiply them by the tile's
// rows in shared memory. One promotes its sums while the tensor cores work for the other. In a third, one
// thread fills a ring of stages by TMA, and for a scheme with a minimum, three warps add up each subgroup's
// inputs.
#include <algorithm>

#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/cuda/gemm_wgmma_ptx.cuh"
#include "kernels/cuda/quantized_gemm.cuh"
#include "kernels/cuda/quantized_wgmma.h"
#include "kernels/cuda/tensor_map.h"

namespace quire::cuda {
namespace {

constexpr int kTile = kQuantizedWgmmaTile;
constexpr int kRowBlocks = kTile / kRowsOfLink;
constexpr int kConsumers = 2;
constexpr int kConsumerWarps = kConsumers * kWarpgroupWarps;  // Each has a panel.
constexpr int kAddingWarps = kWarpgroupWarps - 1;
constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
constexpr int kStages = 3;
constexpr int kHalfBytes = kTile * kPanelRowBytes;  // Of a stage's `in`: one width of the swizzle.
constexpr int kRowFloats = kTile / kConsumers + kStagedPadding;

struct Stage {
  // [subgroup][two blocks of rows][lane % 4], each for the lane's rows of both blocks.
  using InSums = float4[kBrickInputs / kLinkInputs][kRowBlocks / 2][4];

  alignas(WgmmaTile::kAlignment) std::byte in[2][kHalfBytes];
  union {
    std::byte bricks[kConsumerWarps * kMostBrickBytes];
    struct {  // No code of 8 bits has a minimum.
      std::byte
          bricks[kConsumerWarps * BrickLayout({kEncodings[5], kBlockWeights, ElementType::kFloat32}).bytes];
      InSums in_sums;
    } with_minimum;
  };
};

struct Memory {
  Stage stages[kStages];
  float totals[kConsumers][kTile][kRowFloats];  // Of the chains so far.
  std::uint64_t full[kStages];
  std::uint64_t summed[kStages];
  std::uint64_t empty[kStages];
};
static_assert(sizeof(Memory) <= kWholeSharedBytes);

__device__ Memory& memory() {
  extern __shared__ __align__(WgmmaTile::kAlignment) unsigned char swizzled_memory[];
  return *reinterpret_cast<Memory*>(swizzled_memory);
}

// What the host works out for a launch. A task is one cluster's work.
struct Schedule {
  GemmOperands operands;
  BrickLayout layout;
  GemmTile task;
  int tasks;
  int bricks;  // In a panel.
  Teamwork teamwork;

  constexpr int cluster_blocks() const { return static_cast<int>(teamwork); }
  constexpr int sharers() const { return teamwork == Teamwork::kSharedRows ? 2 : 1; }
  constexpr bool splits() const { return teamwork == Teamwork::kChainEach; }

  __device__ int rank() const { return blockIdx.x & (cluster_blocks() - 1); }
  __device__ int first_chain() const { return splits() ? rank() : 0; }
  __device__ int end_chain() const { return splits() ? rank() + 1 : kChains; }
};

// Calls body(corner, group) for each of the block's tiles that has rows. Whole warps call it.
template <typename Body>
__device__ void for_each_tile(const Schedule& schedule, Body body) {
  const GemmOperands& operands = schedule.operands;
#pragma unroll 1
  for (int task = blockIdx.x / schedule.cluster_blocks(); task < schedule.tasks;
       task += gridDim.x / schedule.cluster_blocks()) {
    Corner corner = corner_of_block(operands, schedule.task, task);
    if (schedule.sharers() > 1) corner.output += schedule.rank() * kTile;
    const RowGroup group = operands.rows_of_tile(corner.row, kTile);
    if (uniform(group.rows) > 0) body(Corner{group.first_row, corner.output}, group);
  }
}

// A thread's place in the ring.
struct Place {
  int index = 0;
  std::uint32_t lap_parity = 0;

  __device__ void advance() {
    if (++index < kStages) return;
    index = 0;
    lap_parity ^= 1;
  }

  __device__ Stage& stage() const { return memory().stages[index]; }
  __device__ std::uint32_t full() const { return address_of(memory().full[index]); }
  __device__ std::uint32_t summed() const { return address_of(memory().summed[index]); }
  __device__ std::uint32_t empty() const { return address_of(memory().empty[index]); }

  __device__ void wait_for(std::uint32_t barrier) const {
    wait_for_phase(barrier, lap_parity);
    __syncwarp();
  }
};

// A panel past the last is a copy of it, so that every stage has the same bytes.
__device__ void fill_stage(const Schedule& schedule, const CUtensorMap& in, const Place& place, Corner corner,
                           int expert, int brick) {
  const int bytes = schedule.layout.bytes;
  const int panels = ceil_div(schedule.operands.outputs, kPanelOutputs);
  wait_for_phase(place.empty(), place.lap_parity ^ 1);
  arrive_expecting(place.full(), 2 * kHalfBytes + kConsumerWarps * bytes);
#pragma unroll 1
  for (int i = 0; i < kConsumerWarps; ++i) {
    const std::int64_t panel = expert * panels + min(corner.output / kPanelOutputs + i, panels - 1);
    copy_bytes(address_of(place.stage().bricks) + i * bytes,
               static_cast<const char*>(schedule.operands.weight) + (panel * schedule.bricks + brick) * bytes,
               bytes, place.full());
  }
  const bool shares = schedule.sharers() > 1;
#pragma unroll 1
  for (int half = shares ? schedule.rank() : 0; half < 2; half += schedule.sharers()) {
    share_box(address_of(place.stage().in[half]), in,
              {brick * kBrickInputs + half * kPanelInputs, corner.row, 0, 0}, place.full(), shares ? 0b11 : 0,
              Eviction::kNormal);
  }
}

template <typename T, typename S>
__device__ void add_inputs(const Place& place, int warp, int rows) {
  const int lane = threadIdx.x % kWarpThreads;
  Stage& stage = place.stage();
  place.wait_for(place.full());
#pragma unroll 1
  for (int row_block = warp; row_block * kRowsOfLink < rows; row_block += kAddingWarps) {
#pragma unroll
    for (int block = 0; block < kBrickBlocks; ++block) {
      std::uint32_t values[4];
      load_matrices(values, address_of(stage.in[block / 2]) +
                                (row_block * kRowsOfLink + lane % 8) * kPanelRowBytes +
                                ((block % 2 * 4 + lane / 8) ^ lane % 8) * 16);
#pragma unroll
      for (int subgroup = 0; subgroup < S::kSubgroups; ++subgroup) {
        const float2 sums = sum_inputs<T, S>(values, subgroup);
        float4& both = stage.with_minimum.in_sums[block * S::kSubgroups + subgroup][row_block / 2][lane % 4];
        if (lane < 4) reinterpret_cast<float2*>(&both)[row_block % 2] = sums;
      }
    }
  }
  __syncwarp();
  if (lane == 0) arrive(place.summed());
}

template <typename T, typename S>
__device__ void produce(const Schedule& schedule, const CUtensorMap& in, int warp) {
  if (warp > 0 && !S::kMinimum) return;
  Place place;
  for_each_tile(schedule, [&](Corner corner, const RowGroup& group) {
#pragma unroll 1
    for (int chain = schedule.first_chain(); chain < schedule.end_chain(); ++chain) {
#pragma unroll 1
      for (int brick = chain; brick < schedule.bricks; brick += kChains, place.advance()) {
        if (S::kMinimum && warp > 0) {
          add_inputs<T, S>(place, warp - 1, group.rows);
        } else if (is_elected()) {
          fill_stage(schedule, in, place, corner, group.expert, brick);
        }
        __syncwarp();
      }
    }
  });
  let_next_kernel_start();
}

using Sums = float[kRowBlocks][4];

template <typename S>
__device__ void add_minimums(const Stage& stage, const BlockFactors<S>& factors, int index, Sums& sums) {
#pragma unroll
  for (int i = 0; i < kRowBlocks; i += 2) {
    const float4 in_sums = stage.with_minimum.in_sums[index][i / 2][threadIdx.x % 4];
    factors.add_minimum(index % S::kSubgroups, {in_sums.x, in_sums.y}, sums[i]);
    factors.add_minimum(index % S::kSubgroups, {in_sums.z, in_sums.w}, sums[i + 1]);
  }
}

// While the tensor cores work on a subgroup, the warp does what needs no partial sum: it adds the minimum of
// the subgroup before, and unpacks the brick's second half.
template <typename T, typename S>
__device__ void add_brick(const BrickLayout& layout, const Place& place, int warp, Sums& partial,
                          Sums& sums) {
  constexpr int kSubgroups = kBrickBlocks * S::kSubgroups;
  const Stage& stage = place.stage();
  const std::byte* const brick = stage.bricks + warp * layout.bytes;
  const std::uint64_t in = describe_matrix<kPanelRowBytes, 16>(address_of(stage.in));
  BrickOperands<T, 2> halves[2];
  BlockFactors<S> loaded;
  BlockFactors<S> factors;
  place.wait_for(place.full());
  halves[0].template unpack<S>(layout, brick, 0);

#pragma unroll
  for (int index = 0; index < kSubgroups; ++index) {
    const int first_link = index * S::kSubgroupLinks;
    const auto start = [&]<bool kAdds>(int link, std::bool_constant<kAdds>) {
      multiply_async<T, kAdds, false>(partial, halves[link / 4].links[link % 4],
                                      in + (link / 4 * kHalfBytes + link % 4 * kLinkInputs * 2) / 16);
    };
    pin(partial);
    pin(halves[first_link / 4].links);
    start_products();
    start(first_link, std::false_type());
    if constexpr (S::kSubgroupLinks > 1) start(first_link + 1, std::true_type());
    commit_products();

    if (index == 0) loaded.load(layout, brick);
    if (S::kMinimum && index == 1) place.wait_for(place.summed());
    if (S::kMinimum && index > 0) add_minimums(stage, factors, index - 1, sums);
    if (index == kSubgroups / 2 - 1) halves[1].template unpack<S>(layout, brick, 2);
    if (index % S::kSubgroups == 0) factors = loaded.of_block(index / S::kSubgroups);

    wait_for_products<0>();
    pin(partial);
    pin(halves[first_link / 4].links);
#pragma unroll
    for (int i = 0; i < kRowBlocks; ++i) factors.add_scaled(index % S::kSubgroups, partial[i], sums[i]);
  }
  if (S::kMinimum) add_minimums(stage, factors, kSubgroups - 1, sums);
}

// Every block that shares the rows writes to the stage.
__device__ void release(const Place& place, int sharers) {
  const int lane = threadIdx.x % kWarpThreads;
  show_to_async_proxy();  // Or the next copy could overtake a lane's loads of its brick.
  __syncwarp();
  if (sharers == 1) {
    if (lane == 0) arrive(place.empty());
  } else if (lane < sharers) {
    arrive_in_block(place.empty(), lane);
  }
}

// With a chain each, the blocks take turns with the rows, and add up all their totals.
template <typename T>
__device__ void store_tile(const Schedule& schedule, int consumer, Corner corner, const RowGroup& group) {
  constexpr int kRowThreads = kTile / kConsumers / 4;
  constexpr int kPassRows = kWarpgroupThreads / kRowThreads;
  const int output = threadIdx.x % kRowThreads * 4;
  const int parts = schedule.splits() ? kChains : 1;
  const int first_row = schedule.first_chain() * kPassRows + threadIdx.x % kWarpgroupThreads / kRowThreads;
  const auto meet = [&] {
    schedule.splits() ? sync_cluster() : wait_at_named_barrier(1 + consumer, kWarpgroupThreads);
  };
  meet();
  store_rows<T>(schedule.operands, group.expert, corner, consumer * kTile / kConsumers + output, first_row,
                parts * kPassRows, group.rows, [&](int row) {
                  const float& first = memory().totals[consumer][row][output];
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

template <typename T, typename S>
__device__ void consume(const Schedule& schedule, int warp) {
  const int consumer = warp / kWarpgroupWarps;
  float* const totals = &memory().totals[consumer][0][warp % kWarpgroupWarps * kPanelOutputs];
  Place place;
  Sums partial = {};
  for_each_tile(schedule, [&](Corner corner, const RowGroup& group) {
#pragma unroll 1
    for (int chain = schedule.first_chain(); chain < schedule.end_chain(); ++chain) {
      Sums sums = {};
#pragma unroll 1
      for (int brick = chain; brick < schedule.bricks; brick += kChains, place.advance()) {
        add_brick<T, S>(schedule.layout, place, warp, partial, sums);
        release(place, schedule.sharers());
      }
#pragma unroll
      for (int i = 0; i < kRowBlocks * 4; ++i) {
        float& total = totals[i / 4 * kRowsOfLink * kRowFloats + staged_offset(i % 4, kRowFloats)];
        total = (chain > schedule.first_chain() ? total : 0) + sums[i / 4][i % 4];
      }
    }
    store_tile<T>(schedule, consumer, corner, group);
  });
}

template <typename T, typename S>
__global__ void __launch_bounds__(kThreads, 1)
    multiply_bricks_by_wgmma(const __grid_constant__ Schedule schedule,
                             const __grid_constant__ CUtensorMap in) {
  if (threadIdx.x < kStages) {
    init_barrier(address_of(memory().full[threadIdx.x]), 1);
    init_barrier(address_of(memory().summed[threadIdx.x]), kAddingWarps);
    init_barrier(address_of(memory().empty[threadIdx.x]), kConsumerWarps * schedule.sharers());
  }
  schedule.sharers() > 1 ? sync_cluster() : __syncthreads();
  wait_for_previous_kernel();

  const int warp = uniform(threadIdx.x / kWarpThreads);
  if (warp < kConsumerWarps) {
    take_registers<224>();
    consume<T, S>(schedule, warp);
  } else {
    give_up_registers<56>();
    produce<T, S>(schedule, in, warp - kConsumerWarps);
    for (int i = 0; schedule.splits() && i < 2; ++i)
      sync_cluster();  // Those of store_tile, for the one task.
  }
  if (schedule.sharers() > 1) sync_cluster();  // The other block may still arrive at a barrier here.
}

LaunchShape shape_of(Teamwork teamwork, int blocks, Queue queue) {
  return {.grid = dim3(blocks),
          .threads = kThreads,
          .queue = queue,
          .shared_bytes = sizeof(Memory),
          .cluster_blocks = static_cast<int>(teamwork)};
}

}  // namespace

cudaError_t count_resident_blocks(Teamwork teamwork, int multiprocessors, int& blocks) {
  const auto kernel = multiply_bricks_by_wgmma<__nv_bfloat16, Scaling<1, false>>;  // All take the same room.
  return count_resident_blocks(kernel, shape_of(teamwork, static_cast<int>(teamwork), nullptr),
                               multiprocessors, blocks);
}

cudaError_t multiply_by_wgmma(const GemmOperands& operands, Teamwork teamwork, int most_blocks, Queue queue) {
  if (operands.rows == 0) return cudaSuccess;
  if (!operands.scheme || most_blocks == 0 || (operands.groups.list && teamwork != Teamwork::kAlone))
    return cudaErrorInvalidValue;
  const cuuint64_t row_bytes = operands.inputs * 2;
  const cuuint64_t rows = operands.rows;
  const TensorLayout<4> layout{.sizes = {row_bytes / 2, rows, 1, 1},
                               .strides = {row_bytes, rows * row_bytes, rows * row_bytes},
                               .box = {kPanelInputs, kTile, 1, 1},
                               .promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B};
  CUtensorMap in;
  if (const cudaError_t status = map_tensor(operands.in, layout, in); status != cudaSuccess) return status;

  Schedule schedule{.operands = operands,
                    .layout = BrickLayout(*operands.scheme),
                    .bricks = ceil_div(operands.inputs, kBrickInputs),
                    .teamwork = teamwork};
  schedule.task = {.rows = kTile, .outputs = kTile * schedule.sharers()};
  schedule.tasks = operands.tiles_down(kTile) * ceil_div(operands.outputs, schedule.task.outputs);
  const int blocks = schedule.tasks * schedule.cluster_blocks();
  const auto kernel = with_half_type(operands.type, [&]<typename T>(T) {
    return with_scaling(operands.scheme->encoding,
                        [&]<typename S>(S) { return &multiply_bricks_by_wgmma<T, S>; });
  });
  const bool is_persistent = !schedule.splits() && !operands.yields;
  return launch(kernel, shape_of(teamwork, is_persistent ? std::min(blocks, most_blocks) : blocks, queue),
                schedule, in);
}

}  // namespace quire::cuda
