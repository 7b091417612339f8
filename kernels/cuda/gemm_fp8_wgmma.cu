// The FP8 GEMM on Hopper, in the frame of gemm_wgmma_ring.cuh. All scales arrive by TMA with their stage.
#include "kernels/cuda/gemm_fp8.cuh"
#include "kernels/cuda/gemm_wgmma_ring.cuh"

namespace quire::cuda {
namespace {

using namespace persistent;

struct Fp8Maps {
  CUtensorMap in;
  CUtensorMap in_scales;  // [run][row]
  // Both are [expert][run][16 outputs][their part of the brick]. A brick's codes are swizzled already.
  CUtensorMap weight;
  CUtensorMap weight_scales;
};

__device__ std::uint32_t weight_scales_of(const Fp8Tile& tile, const Ring& ring) {
  return ring.weight() + tile.weight_bytes();
}

__device__ std::uint32_t in_scales_of(const Fp8Tile& tile, const Ring& ring) {
  return weight_scales_of(tile, ring) + weight_scale_bytes(tile);
}

// The blocks of a cluster share codes, and each fetches its own scales.
class Fp8Copier {
 public:
  __device__ Fp8Copier(const Fp8Maps& maps, const Schedule& schedule, const Task& task)
      : maps_(maps), schedule_(schedule), task_(task), corner_(task.corner()) {}

  __device__ Fp8Copier(const Fp8Maps& maps, const Schedule& schedule, const Task& task, const RowGroup& group)
      : Fp8Copier(maps, schedule, task) {
    corner_.row = group.first_row;
    expert_ = group.expert;
  }

  __device__ int bytes() const {
    const int scale_bytes = tile().outputs * bytes_of(schedule_.operands.scheme->scale_type);
    return tile().in_bytes() + tile().weight_bytes() +
           tile().panels * (scale_bytes + scaled_rows(tile()) * 4);
  }

  __device__ void copy_in(const Ring& ring, int step) const {
    const int half = task_.rank_across();
    share_box(ring.in() + half * tile().in_bytes() / 2, maps_.in,
              {0, corner_.row + half * tile().rows / 2, 0, step * tile().panels}, ring.full(),
              sharers(tile().cluster_across), Eviction::kNormal);
    copy_box(in_scales_of(tile(), ring), maps_.in_scales, {corner_.row & -4, step * tile().panels, 0, 0},
             ring.full());
  }

  __device__ void copy_weight_ahead(const Ring& ring, int step) const {
    share_box(ring.weight() + task_.rank_down() * tile().weight_bytes() / 2, maps_.weight,
              {0, first_shared_panel(), step * tile().panels, expert_}, ring.full(),
              sharers(tile().cluster_down), schedule_.eviction());
    share_box(weight_scales_of(tile(), ring), maps_.weight_scales,
              {0, corner_.output / kPanelOutputs, step * tile().panels, expert_}, ring.full(), 0,
              schedule_.eviction());
  }

 private:
  __device__ const Fp8Tile& tile() const { return schedule_.tile; }
  __device__ int first_shared_panel() const {
    return (corner_.output + task_.rank_down() * tile().outputs / 2) / kPanelOutputs;
  }

  const Fp8Maps& maps_;
  const Schedule& schedule_;
  const Task& task_;
  Corner corner_;
  int expert_ = 0;
};

template <int kWidth>
struct Width {
  static constexpr int kOutputs = kWidth;
  static constexpr int kPanels = fp8_panels(kOutputs);

  // A run's sums need as many registers as the tile's. So a wide tile is multiplied in two pieces, and even
  // then its consumers take registers from a whole warpgroup of producers. All start with 168.
  static constexpr bool kIsWide = kOutputs > 128;
  static constexpr int kPieces = kIsWide ? 2 : 1;
  static constexpr int kPieceOutputs = kOutputs / kPieces;
  static constexpr int kProducerThreads = kIsWide ? kWarpgroupThreads : kWarpThreads;
};

constexpr int kProducerRegisters = 56;
constexpr int kConsumerRegisters = (3 * 168 - kProducerRegisters) / 2;

template <int kBlocks>
__device__ void start_run(float (&run)[kBlocks][4], std::uint32_t in, std::uint32_t weight) {
  constexpr int kLinkBytes = 32;
  const auto describe = describe_matrix<kPanelRowBytes, 16>;
  pin(run);
  start_products();
#pragma unroll
  for (int link = 0; link < kPanelRowBytes; link += kLinkBytes) {
    multiply_e4m3_async(run, describe(in) + link / 16, describe(weight) + link / 16, link > 0);
  }
  commit_products();
}

// `rows` are the places of the lane's two among the stage's scales.
template <typename W>
__device__ void add_stage(const Schedule& schedule, const Ring& ring, int warp, const int (&rows)[2],
                          float (&runs)[W::kPanels][W::kPieceOutputs / 8][4],
                          float (&sums)[W::kOutputs / 8][4]) {
  const Fp8Tile& tile = schedule.tile;
#pragma unroll
  for (int first = 0; first < W::kOutputs; first += W::kPieceOutputs) {
#pragma unroll
    for (int panel = 0; panel < W::kPanels; ++panel) {
      start_run(runs[panel],
                ring.in() + (panel * tile.rows + warp / kWarpgroupWarps * kWgmmaRows) * kPanelRowBytes,
                ring.weight() + (panel * W::kOutputs + first) * kPanelRowBytes);
    }
    float of_rows[W::kPanels][2];
#pragma unroll
    for (int i = 0; i < 2 * W::kPanels; ++i) {
      of_rows[i / 2][i % 2] =
          at_shared<float>(in_scales_of(tile, ring))[i / 2 * scaled_rows(tile) + rows[i % 2]];
    }
    wait_for_products<0>();
#pragma unroll
    for (int panel = 0; panel < W::kPanels; ++panel) {
      pin(runs[panel]);
      promote(runs[panel], of_rows[panel],
              {*schedule.operands.scheme, weight_scales_of(tile, ring), panel * W::kOutputs + first}, sums,
              first / 8);
    }
  }
}

template <typename W>
__device__ void consume_fp8(const Schedule& schedule, Ring ring, int warp) {
  const Fp8Tile& tile = schedule.tile;
  const GemmOperands& operands = schedule.operands;
  const int lane_row = warp * 16 + threadIdx.x % kWarpThreads / 4;
  float runs[W::kPanels][W::kPieceOutputs / 8][4] = {};
  wait_for_previous_kernel();
  for (Task task(schedule); task.exists(); task.advance()) {
    const RowGroup group = task.rows();
    if (operands.groups.list && uniform(group.rows) == 0) continue;
    const int rows[2] = {group.first_row % 4 + min(lane_row, tile.rows - 1),
                         group.first_row % 4 + min(lane_row + 8, tile.rows - 1)};
    float sums[W::kOutputs / 8][4] = {};
#pragma unroll 1
    for (int step = 1; step <= schedule.steps; ++step, ring.advance()) {
      ring.wait_until_full();
      add_stage<W>(schedule, ring, warp, rows, runs, sums);
      if (step == schedule.steps) finish_promoting({*operands.scheme, weight_scales_of(tile, ring), 0}, sums);
      show_to_async_proxy();  // Or the next copy could overtake a lane's loads of the scales.
      ring.release();
    }
    if (warp * 16 >= tile.rows) continue;
    store_fp8_sums(sums, operands, group.expert, group.first_row + lane_row, group.first_row + group.rows,
                   task.corner().output);
  }
}

template <typename W>
__global__ void __launch_bounds__(2 * kWarpgroupThreads + W::kProducerThreads, 1)
    multiply_fp8_by_tma(const __grid_constant__ Fp8Maps maps, const __grid_constant__ Schedule schedule) {
  extern __shared__ unsigned char shared[];
  const Ring ring(schedule.tile, shared);
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int consumer_warps = schedule.tile.consumers() * kWarpgroupWarps;
  if (warp < consumer_warps) {
    if constexpr (W::kIsWide) take_registers<kConsumerRegisters>();
    consume_fp8<W>(schedule, ring, warp);
  } else {
    if constexpr (W::kIsWide) give_up_registers<kProducerRegisters>();
    if (warp == consumer_warps && is_elected()) {
      schedule.operands.groups.list ? produce_for_groups<Fp8Copier>(maps, schedule, ring)
                                    : produce<Fp8Copier>(maps, schedule, ring);
    }
  }
  leave_together(schedule.tile);
}

// `bytes` of each brick from `offset` on, for `outputs` outputs and a stage's runs.
cudaError_t map_bricks(const GemmOperands& operands, int offset, int bytes, int outputs, int runs,
                       CUtensorMap& map) {
  const BrickLayout bricks(*operands.scheme);
  const auto wide = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const auto narrow = [](int value) { return static_cast<cuuint32_t>(value); };
  const TensorLayout<4> layout{
      .sizes = {wide(bytes / 8), wide(ceil_div(operands.outputs, kPanelOutputs)),
                wide(ceil_div(operands.inputs, kBrickInputs)), wide(operands.groups.experts)},
      .strides = {wide(panel_bytes(bricks, operands.inputs)), wide(bricks.bytes),
                  wide(operands.weight_bytes())},
      .box = {narrow(bytes / 8), narrow(outputs / kPanelOutputs), narrow(runs), 1},
      .swizzle = CU_TENSOR_MAP_SWIZZLE_NONE,
      .type = CU_TENSOR_MAP_DATA_TYPE_UINT64};
  return map_tensor(static_cast<const std::byte*>(operands.weight) + offset, layout, map);
}

cudaError_t map_in_scales(const Fp8Rows& in, const Fp8Tile& tile, CUtensorMap& map) {
  const cuuint64_t run_bytes = in.scale_stride() * sizeof(float);
  const TensorLayout<4> layout{
      .sizes = {static_cast<cuuint64_t>(in.rows), static_cast<cuuint64_t>(in.runs), 1, 1},
      .strides = {run_bytes, in.runs * run_bytes, in.runs * run_bytes},
      .box = {static_cast<cuuint32_t>(scaled_rows(tile)), static_cast<cuuint32_t>(tile.panels), 1, 1},
      .swizzle = CU_TENSOR_MAP_SWIZZLE_NONE,
      .type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32};
  return map_tensor(in.scales(), layout, map);
}

template <std::size_t kIndex = 0>
cudaError_t launch_width(const Fp8Maps& maps, const Schedule& schedule, LaunchShape shape) {
  using W = Width<kFp8WgmmaWidths[kIndex]>;
  if constexpr (kIndex + 1 < std::size(kFp8WgmmaWidths)) {
    if (schedule.tile.outputs != W::kOutputs) return launch_width<kIndex + 1>(maps, schedule, shape);
  }
  shape.threads += W::kProducerThreads - kWarpThreads;
  return launch(multiply_fp8_by_tma<W>, shape, maps, schedule);
}

}  // namespace

cudaError_t multiply_fp8_by_wgmma(const GemmOperands& operands, const Fp8Tile& tile, int most_blocks,
                                  Queue queue) {
  if (most_blocks == 0) return cudaErrorInvalidValue;
  const Fp8Rows in(operands.in, operands.rows, operands.inputs);
  const BrickLayout bricks(*operands.scheme);
  Fp8Maps maps;
  for (const cudaError_t status :
       {map_operand(in.codes, in.rows, in.row_bytes(), 1, 1, tile.rows, tile.cluster_across, tile.panels,
                    maps.in),
        map_in_scales(in, tile, maps.in_scales),
        map_bricks(operands, 0, bricks.scales, tile.outputs / tile.cluster_down, tile.panels, maps.weight),
        map_bricks(operands, bricks.scales, bricks.bytes - bricks.scales, tile.outputs, tile.panels,
                   maps.weight_scales)}) {
    if (status != cudaSuccess) return status;
  }
  const Schedule schedule(operands, tile, in.runs, most_blocks);
  return launch_width(maps, schedule, shape_of(tile, schedule.blocks, queue));
}

}  // namespace quire::cuda
