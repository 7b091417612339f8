// A persistent kernel. One thread of its last warp fills a ring of stages by TMA, and runs ahead into the
// block's next tile. One or two warpgroups multiply 64 rows each. In a tile of fewer rows, wgmma reads
// whatever follows them in the stage, into sums that are not stored.
#include <algorithm>

#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/cuda/gemm_wgmma_ptx.cuh"
#include "kernels/cuda/gemm_wgmma_store.cuh"
#include "kernels/cuda/tensor_map.h"
#include "kernels/rounding.h"

namespace quire::cuda {
namespace {

constexpr int kMostThreads = 2 * kWarpgroupThreads + kWarpThreads;

// Clusters go down a band of this many rows before they move across, so that those which run together find
// each other's operands in L2.
constexpr int kBandRows = 2048;

// What the host works out for a launch. A task is one cluster's tiles.
struct Schedule {
  GemmOperands operands;
  WgmmaTile tile;
  int tasks_down;
  int tasks_across;
  int band_tasks;      // A band's height.
  int steps;           // The stages that one tile takes.
  int prefetch_steps;  // Those of a block's first tile whose weights it asks into L2, beyond the ring's.

  constexpr int tasks() const { return tasks_down * tasks_across; }
};

// Walks through a block's tiles.
class Task {
 public:
  __device__ explicit Task(const Schedule& schedule)
      : schedule_(schedule), number_(blockIdx.x / schedule.tile.cluster_blocks()) {}

  __device__ bool exists() const { return number_ < schedule_.tasks(); }
  __device__ void advance() { number_ += gridDim.x / schedule_.tile.cluster_blocks(); }

  // A cluster is at most two blocks, so one of these is 0.
  __device__ int rank_down() const { return blockIdx.x & (schedule_.tile.cluster_down - 1); }
  __device__ int rank_across() const { return blockIdx.x & (schedule_.tile.cluster_across - 1); }

  __device__ Corner corner() const {
    const WgmmaTile& tile = schedule_.tile;
    const int in_band = schedule_.band_tasks * schedule_.tasks_across;
    const int first = number_ / in_band * schedule_.band_tasks;
    const int height = min(schedule_.band_tasks, schedule_.tasks_down - first);
    const int index = number_ % in_band;
    return {((first + index % height) * tile.cluster_down + rank_down()) * tile.rows,
            (index / height * tile.cluster_across + rank_across()) * tile.outputs};
  }

  // In a GEMM with groups, it stands for the corner's row.
  __device__ RowGroup group() const {
    return schedule_.operands.groups.list[corner().row / schedule_.tile.rows];
  }

 private:
  const Schedule& schedule_;
  int number_;
};

// A thread's place in the ring. Shared memory holds the stages, then a full and an empty barrier for each.
class Ring {
 public:
  // The whole cluster makes it together.
  __device__ Ring(const WgmmaTile& tile, const void* shared)
      : tile_(&tile), start_(round_up(__cvta_generic_to_shared(shared), WgmmaTile::kAlignment)) {
    if (threadIdx.x < tile.stages) {
      init_barrier(full() + threadIdx.x * kBarriersBytes, 1);
      init_barrier(empty() + threadIdx.x * kBarriersBytes,
                   tile.consumers() * kWarpgroupWarps * tile.cluster_blocks());
    }
    if (tile.cluster_blocks() > 1) {
      sync_cluster();
    } else {
      __syncthreads();
    }
  }

  __device__ void advance() {
    if (++stage_ < tile_->stages) return;
    stage_ = 0;
    lap_parity_ ^= 1;
  }

  __device__ std::uint32_t in() const { return start_ + stage_ * tile_->stage_bytes(); }
  __device__ std::uint32_t weight() const { return in() + tile_->in_bytes(); }
  __device__ std::uint32_t full() const {
    return start_ + tile_->stages * tile_->stage_bytes() + stage_ * kBarriersBytes;
  }

  // The producer's, before it fills the stage.
  __device__ void claim() const {
    wait_for_phase(empty(), lap_parity_ ^ 1);
    arrive_expecting(full(), tile_->stage_bytes());
  }

  // A consumer warp may read the stage between these two. Every block of the cluster writes to it.
  __device__ void wait_until_full() const {
    wait_for_phase(full(), lap_parity_);
    __syncwarp();
  }
  __device__ void release() const {
    const int lane = threadIdx.x % kWarpThreads;
    __syncwarp();
    if (tile_->cluster_blocks() == 1) {
      if (lane == 0) arrive(empty());
    } else if (lane < tile_->cluster_blocks()) {
      arrive_in_block(empty(), lane);
    }
  }

 private:
  static constexpr int kBarriersBytes = 16;

  __device__ std::uint32_t empty() const { return full() + kBarriersBytes / 2; }

  const WgmmaTile* tile_;
  std::uint32_t start_;
  int stage_ = 0;
  std::uint32_t lap_parity_ = 0;
};

// Both maps are [panel][part][line][64 inputs]. A gated weight has two parts for each expert, and the others
// one.
struct Maps {
  CUtensorMap in;
  CUtensorMap weight;
};

// Copies a block's share of the operands of one tile.
class Copier {
 public:
  __device__ Copier(const Maps& maps, const Schedule& schedule, const Task& task)
      : maps_(maps),
        tile_(schedule.tile),
        // A weight that is read once should not push the activations out of L2.
        eviction_(schedule.tasks_down == 1 ? Eviction::kFirst : Eviction::kNormal),
        in_offset_(task.rank_across() * tile_.in_bytes() / 2),
        weight_offset_(task.rank_down() * tile_.weight_bytes() / 2) {
    const Corner corner = task.corner();
    const bool gated = schedule.operands.output == GemmOutput::kGated;
    row_ = corner.row + task.rank_across() * tile_.rows / 2;
    line_ = gated ? corner.output / 2 : corner.output + task.rank_down() * tile_.outputs / 2;
    part_ = gated ? task.rank_down() : 0;
  }

  __device__ Copier(const Maps& maps, const Schedule& schedule, const Task& task, const RowGroup& group)
      : Copier(maps, schedule, task) {
    row_ = group.first_row;
    part_ = group.expert * (schedule.operands.output == GemmOutput::kGated ? 2 : 1);
  }

  __device__ void copy_in(const Ring& ring, int step) const {
    share_box(ring.in() + in_offset_, maps_.in, {0, row_, 0, step * tile_.panels}, ring.full(),
              sharers(tile_.cluster_across), Eviction::kNormal);
  }

  __device__ void copy_weight_ahead(const Ring& ring, int step) const {
    share_box(ring.weight() + weight_offset_, maps_.weight, {0, line_, part_, step * tile_.panels},
              ring.full(), sharers(tile_.cluster_down), eviction_);
  }

  __device__ void prefetch_weight_ahead(int step) const {
    prefetch_box(maps_.weight, {0, line_, part_, step * tile_.panels});
  }

 private:
  static __device__ std::uint16_t sharers(int blocks) { return blocks > 1 ? 0b11 : 0; }

  const Maps& maps_;
  const WgmmaTile& tile_;
  Eviction eviction_;
  int in_offset_;
  int weight_offset_;
  int row_;
  int line_;
  int part_;
};

// The first lap's weights are on their way before the kernel ahead has ended. The next kernel may start only
// after the last copy: its own weights then use memory when that would otherwise stand idle.
__device__ void produce(const Maps& maps, const Schedule& schedule, Ring ring) {
  Task task(schedule);
  const Copier first(maps, schedule, task);
  int early_steps = min(schedule.steps, schedule.tile.stages);
  prefetch_map_ahead(maps.in);
  Ring ahead = ring;
  for (int step = 0; step < early_steps; ++step, ahead.advance()) {
    ahead.claim();
    first.copy_weight_ahead(ahead, step);
  }
  for (int step = early_steps; step < min(schedule.steps, early_steps + schedule.prefetch_steps); ++step) {
    first.prefetch_weight_ahead(step);
  }
  wait_for_previous_kernel();
  for (int step = 0; step < early_steps; ++step, ring.advance()) first.copy_in(ring, step);

  for (; task.exists(); task.advance(), early_steps = 0) {
    const Copier copier(maps, schedule, task);
    for (int step = early_steps; step < schedule.steps; ++step, ring.advance()) {
      ring.claim();
      copier.copy_weight_ahead(ring, step);
      copier.copy_in(ring, step);
    }
  }
  let_next_kernel_start();
}

// Which weights it needs is known only after the wait.
__device__ void produce_for_groups(const Maps& maps, const Schedule& schedule, Ring ring) {
  wait_for_previous_kernel();
  for (Task task(schedule); task.exists(); task.advance()) {
    const RowGroup group = task.group();
    if (group.rows == 0) continue;
    const Copier copier(maps, schedule, task, group);
    for (int step = 0; step < schedule.steps; ++step, ring.advance()) {
      ring.claim();
      copier.copy_weight_ahead(ring, step);
      copier.copy_in(ring, step);
    }
  }
  let_next_kernel_start();
}

template <typename T, int kBlocks>
__device__ void start_stage(const WgmmaTile& tile, const Ring& ring, int first_row,
                            float (&sums)[kBlocks][4]) {
  constexpr int kLinkBytes = 32;
  const auto describe = describe_matrix<kPanelRowBytes, 16>;  // One wgmma stays within a panel.
  std::uint64_t in = describe(ring.in() + first_row * kPanelRowBytes);
  std::uint64_t weight = describe(ring.weight());
  int panel = 0;
#pragma unroll 1
  do {
    start_products();
#pragma unroll
    for (int link = 0; link < kPanelRowBytes; link += kLinkBytes) {
      multiply_add_async<T>(sums, in + link / 16, weight + link / 16);
    }
    commit_products();
    in += tile.rows * kPanelRowBytes / 16;
    weight += kBlocks * 8 * kPanelRowBytes / 16;
  } while (++panel < tile.panels);
}

// A stage is released once the next one's products have started, so that the tensor cores never wait.
template <typename T, int kOutputs, bool kGrouped>
__device__ void consume(const Schedule& schedule, Ring ring, int warp) {
  const WgmmaTile& tile = schedule.tile;
  wait_for_previous_kernel();
  for (Task task(schedule); task.exists(); task.advance()) {
    if (kGrouped && uniform(task.group().rows) == 0) continue;
    float sums[kOutputs / 8][4] = {};
    pin(sums);
    Ring before = ring;
#pragma unroll 1
    for (int step = 0; step < schedule.steps; ++step, ring.advance()) {
      ring.wait_until_full();
      start_stage<T>(tile, ring, warp / kWarpgroupWarps * kWgmmaRows, sums);
      wait_for_products<1>();
      if (step > 0) before.release();
      before = ring;
    }
    wait_for_products<0>();
    pin(sums);
    before.release();

    if (warp * 16 >= tile.rows) continue;
    Corner corner = task.corner();
    int end_row = min(schedule.operands.rows, corner.row + tile.rows);
    if constexpr (kGrouped) {
      const RowGroup group = task.group();
      corner.row = group.first_row;
      end_row = group.first_row + group.rows;
      if (schedule.operands.groups.bias) add_bias(sums, schedule.operands, group.expert, corner.output);
    }
    store_tile<T>(sums, schedule.operands, corner.row + warp * 16 + threadIdx.x % kWarpThreads / 4, end_row,
                  corner.output);
  }
}

template <typename T, int kOutputs, bool kGrouped = false>
__global__ void __launch_bounds__(kMostThreads, 1)
    multiply_by_tma(const __grid_constant__ Maps maps, const __grid_constant__ Schedule schedule) {
  extern __shared__ unsigned char shared[];
  const Ring ring(schedule.tile, shared);
  const int warp = uniform(threadIdx.x / kWarpThreads);
  if (warp < schedule.tile.consumers() * kWarpgroupWarps) {
    consume<T, kOutputs, kGrouped>(schedule, ring, warp);
  } else if (is_elected()) {
    kGrouped ? produce_for_groups(maps, schedule, ring) : produce(maps, schedule, ring);
  }
  __syncwarp();
  if (schedule.tile.cluster_blocks() > 1)
    sync_cluster();  // The other block may still arrive at a barrier here.
}

using Kernel = void (*)(Maps, Schedule);

template <typename T, std::size_t kIndex = 0>
Kernel kernel_for(int outputs) {
  if constexpr (kIndex + 1 < std::size(kWgmmaWidths)) {
    if (outputs != kWgmmaWidths[kIndex]) return kernel_for<T, kIndex + 1>(outputs);
  }
  return multiply_by_tma<T, kWgmmaWidths[kIndex]>;
}

LaunchShape shape_of(const WgmmaTile& tile, int blocks, Queue queue) {
  return {.grid = dim3(blocks),
          .threads = tile.consumers() * kWarpgroupThreads + kWarpThreads,
          .queue = queue,
          .shared_bytes = tile.shared_bytes(),
          .most_shared_bytes = kWholeSharedBytes,
          .cluster_blocks = tile.cluster_blocks()};
}

// A box is one block's share of `box_lines` lines, which a gated weight takes equally from its two parts.
cudaError_t map_operand(const void* data, int lines, int inputs, int parts, int experts, int box_lines,
                        int sharers, int panels, CUtensorMap& map) {
  const cuuint64_t line_bytes = inputs * 2;
  const cuuint64_t part_lines = lines / parts;
  const cuuint32_t box_parts = ceil_div(parts, sharers);
  const TensorLayout<4> layout{
      .sizes = {kPanelInputs, part_lines, static_cast<cuuint64_t>(parts) * experts,
                line_bytes / kPanelRowBytes},
      .strides = {line_bytes, part_lines * line_bytes, kPanelRowBytes},
      .box = {kPanelInputs, box_lines / sharers / box_parts, box_parts, static_cast<cuuint32_t>(panels)},
      .promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B};
  return map_tensor(data, layout, map);
}

}  // namespace

cudaError_t count_resident_blocks(const WgmmaTile& tile, int multiprocessors, int& blocks) {
  const Kernel kernel = kernel_for<__nv_bfloat16>(tile.outputs);  // Shared memory decides, and not the type.
  return count_resident_blocks(kernel, shape_of(tile, tile.cluster_blocks(), nullptr), multiprocessors,
                               blocks);
}

cudaError_t multiply_by_wgmma(const GemmOperands& operands, const WgmmaTile& tile, int most_blocks,
                              Queue queue) {
  if (operands.rows == 0) return cudaSuccess;
  if (!wgmma_takes(operands.inputs) || most_blocks == 0) return cudaErrorInvalidValue;
  Maps maps;
  cudaError_t status = map_operand(operands.in, operands.rows, operands.inputs, 1, 1, tile.rows,
                                   tile.cluster_across, tile.panels, maps.in);
  if (status != cudaSuccess) return status;
  status = map_operand(operands.weight, operands.outputs, operands.inputs,
                       operands.output == GemmOutput::kGated ? 2 : 1, operands.groups.experts, tile.outputs,
                       tile.cluster_down, tile.panels, maps.weight);
  if (status != cudaSuccess) return status;

  Schedule schedule{.operands = operands,
                    .tile = tile,
                    .tasks_down = operands.tiles_down(tile.rows * tile.cluster_down),
                    .tasks_across = ceil_div(operands.outputs, tile.outputs * tile.cluster_across),
                    .band_tasks = kBandRows / (tile.rows * tile.cluster_down),
                    .steps = ceil_div(operands.inputs, tile.panels * kPanelInputs)};
  const int blocks = std::min(schedule.tasks() * tile.cluster_blocks(), most_blocks);
  schedule.prefetch_steps = operands.prefetch_bytes / (blocks * tile.weight_bytes());
  const Kernel kernel = with_half_type(operands.type, [&]<typename T>(T) {
    return operands.groups.list ? multiply_by_tma<T, kGroupedWgmmaTile.outputs, true>
                                : kernel_for<T>(tile.outputs);
  });
  return launch(kernel, shape_of(tile, blocks, queue), maps, schedule);
}

}  // namespace quire::cuda
