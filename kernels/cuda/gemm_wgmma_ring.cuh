// The frame of a persistent GEMM. One thread of its last warp fills a ring of stages by TMA, and runs ahead
// into the block's next tile. One or two warpgroups multiply 64 rows each. In a tile of fewer rows, wgmma
// reads whatever follows them in the stage, into sums that are not stored.
//
// A kernel's Copier is made from its maps, the schedule, a task and perhaps a group, and copies a block's
// share of that tile's operands: bytes() for each stage, by copy_in() and copy_weight_ahead().
#pragma once

#include <algorithm>
#include <climits>

#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/cuda/gemm_wgmma_ptx.cuh"
#include "kernels/cuda/tensor_map.h"
#include "kernels/rounding.h"

namespace quire::cuda::persistent {

// Clusters go down a band of this many rows before they move across, so that those which run together find
// each other's operands in L2.
inline constexpr int kBandRows = 2048;

// What the host works out for a launch. A task is one cluster's tiles.
struct Schedule {
  // A row of the weight is so many `panels`.
  Schedule(const GemmOperands& gemm, const WgmmaTile& gemm_tile, int panels, int most_blocks)
      : operands(gemm),
        tile(gemm_tile),
        tasks_down(operands.tiles_down(tile.rows * tile.cluster_down)),
        tasks_across(ceil_div(operands.outputs, tile.outputs * tile.cluster_across)),
        band_tasks(kBandRows / (tile.rows * tile.cluster_down)),
        steps(ceil_div(panels, tile.panels)),
        blocks(std::min(tasks() * tile.cluster_blocks(), operands.yields ? INT_MAX : most_blocks)) {}

  constexpr int tasks() const { return tasks_down * tasks_across; }

  // A weight that is read once should not push the activations out of L2.
  constexpr Eviction eviction() const { return tasks_down == 1 ? Eviction::kFirst : Eviction::kNormal; }

  GemmOperands operands;
  WgmmaTile tile;
  int tasks_down;
  int tasks_across;
  int band_tasks;  // A band's height.
  int steps;       // The stages that one tile takes.
  int blocks;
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

  __device__ RowGroup rows() const {
    return schedule_.operands.rows_of_tile(corner().row, schedule_.tile.rows);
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
  __device__ void claim(int bytes) const {
    wait_for_phase(empty(), lap_parity_ ^ 1);
    arrive_expecting(full(), bytes);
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

// The mask for share_box.
__device__ inline std::uint16_t sharers(int blocks) { return blocks > 1 ? 0b11 : 0; }

// The first lap's weights are on their way before the kernel ahead has ended. The next kernel may start only
// after the last copy: its own weights then use memory when that would otherwise stand idle. Asking
// further weights into L2 only slows an H100 down, even at the pace of its memory.
template <typename Copier>
__device__ void produce(const auto& maps, const Schedule& schedule, Ring ring) {
  Task task(schedule);
  const Copier first(maps, schedule, task);
  int early_steps = min(schedule.steps, schedule.tile.stages);
  prefetch_map_ahead(maps.in);
  Ring ahead = ring;
  for (int step = 0; step < early_steps; ++step, ahead.advance()) {
    ahead.claim(first.bytes());
    first.copy_weight_ahead(ahead, step);
  }
  wait_for_previous_kernel();
  for (int step = 0; step < early_steps; ++step, ring.advance()) first.copy_in(ring, step);

  for (; task.exists(); task.advance(), early_steps = 0) {
    const Copier copier(maps, schedule, task);
    for (int step = early_steps; step < schedule.steps; ++step, ring.advance()) {
      ring.claim(copier.bytes());
      copier.copy_weight_ahead(ring, step);
      copier.copy_in(ring, step);
    }
  }
  let_next_kernel_start();
}

// Which weights it needs is known only after the wait.
template <typename Copier>
__device__ void produce_for_groups(const auto& maps, const Schedule& schedule, Ring ring) {
  wait_for_previous_kernel();
  for (Task task(schedule); task.exists(); task.advance()) {
    const RowGroup group = task.rows();
    if (group.rows == 0) continue;
    const Copier copier(maps, schedule, task, group);
    for (int step = 0; step < schedule.steps; ++step, ring.advance()) {
      ring.claim(copier.bytes());
      copier.copy_weight_ahead(ring, step);
      copier.copy_in(ring, step);
    }
  }
  let_next_kernel_start();
}

// Every thread ends with it. The cluster's other block may still arrive at a barrier here.
__device__ inline void leave_together(const WgmmaTile& tile) {
  __syncwarp();
  if (tile.cluster_blocks() > 1) sync_cluster();
}

inline LaunchShape shape_of(const WgmmaTile& tile, int blocks, Queue queue) {
  return {.grid = dim3(blocks),
          .threads = tile.consumers() * kWarpgroupThreads + kWarpThreads,
          .queue = queue,
          .shared_bytes = tile.shared_bytes(),
          .most_shared_bytes = kWholeSharedBytes,
          .cluster_blocks = tile.cluster_blocks()};
}

// The map is [panel][part][line][a panel's row]. A box is one block's share of `box_lines` lines, which a
// gated weight takes equally from its two parts.
inline cudaError_t map_operand(const void* data, int lines, cuuint64_t line_bytes, int parts, int experts,
                               int box_lines, int sharers, int panels, CUtensorMap& map) {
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

}  // namespace quire::cuda::persistent
