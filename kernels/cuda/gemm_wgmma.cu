// The GEMM for plain weights, in the frame of gemm_wgmma_ring.cuh.
#include <algorithm>

#include "kernels/cuda/gemm_wgmma_ring.cuh"
#include "kernels/cuda/gemm_wgmma_store.cuh"

namespace quire::cuda {
namespace {

using namespace persistent;

constexpr int kMostThreads = 2 * kWarpgroupThreads + kWarpThreads;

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
        eviction_(schedule.eviction()),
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

  __device__ int bytes() const { return tile_.stage_bytes(); }

  __device__ void copy_in(const Ring& ring, int step) const {
    share_box(ring.in() + in_offset_, maps_.in, {0, row_, 0, step * tile_.panels}, ring.full(),
              sharers(tile_.cluster_across), Eviction::kNormal);
  }

  __device__ void copy_weight_ahead(const Ring& ring, int step) const {
    share_box(ring.weight() + weight_offset_, maps_.weight, {0, line_, part_, step * tile_.panels},
              ring.full(), sharers(tile_.cluster_down), eviction_);
  }

 private:
  const Maps& maps_;
  const WgmmaTile& tile_;
  Eviction eviction_;
  int in_offset_;
  int weight_offset_;
  int row_;
  int line_;
  int part_;
};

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
    if (kGrouped && uniform(task.rows().rows) == 0) continue;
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
    const RowGroup group = task.rows();
    const int first_output = task.corner().output;
    finish_sums<GateOrder::kHalves>(sums, schedule.operands, group.expert, first_output);
    store_tile<T, GateOrder::kHalves>(sums, schedule.operands,
                                      group.first_row + warp * 16 + threadIdx.x % kWarpThreads / 4,
                                      group.first_row + group.rows, first_output);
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
    kGrouped ? produce_for_groups<Copier>(maps, schedule, ring) : produce<Copier>(maps, schedule, ring);
  }
  leave_together(schedule.tile);
}

using Kernel = void (*)(Maps, Schedule);

template <typename T, std::size_t kIndex = 0>
Kernel kernel_for(int outputs) {
  if constexpr (kIndex + 1 < std::size(kWgmmaWidths)) {
    if (outputs != kWgmmaWidths[kIndex]) return kernel_for<T, kIndex + 1>(outputs);
  }
  return multiply_by_tma<T, kWgmmaWidths[kIndex]>;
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
  cudaError_t status = map_operand(operands.in, operands.rows, operands.inputs * 2, 1, 1, tile.rows,
                                   tile.cluster_across, tile.panels, maps.in);
  if (status != cudaSuccess) return status;
  status = map_operand(operands.weight, operands.outputs, operands.inputs * 2,
                       operands.output == GemmOutput::kGated ? 2 : 1, operands.groups.experts, tile.outputs,
                       tile.cluster_down, tile.panels, maps.weight);
  if (status != cudaSuccess) return status;

  const Schedule schedule(operands, tile, operands.inputs / kPanelInputs, most_blocks);
  const Kernel kernel = with_half_type(operands.type, [&]<typename T>(T) {
    return operands.groups.list ? multiply_by_tma<T, kGroupedWgmmaTile.outputs, true>
                                : kernel_for<T>(tile.outputs);
  });
  return launch(kernel, shape_of(tile, schedule.blocks, queue), maps, schedule);
}

}  // namespace quire::cuda
