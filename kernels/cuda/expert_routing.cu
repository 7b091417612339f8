// Blocks cannot wait for each other, so each one counts all rows' choices for itself. That tells it where its
// own rows go. With few rows it makes all the choices for itself too, which saves a launch.
#include "kernels/cuda/expert_routing.h"
#include "kernels/cuda/row_grid.cuh"

namespace quire::cuda {
namespace {

constexpr int kRouteWarps = 16;  // Each chooses for one row.
constexpr int kRouteThreads = kRouteWarps * kWarpThreads;
constexpr int kThreadExperts = ceil_div(kMaxExperts + kMaxChosenExperts, kRouteThreads);
static_assert(kMaxChosenExperts <= kWarpThreads);

// Higher for the expert that wins, and never 0. NaN counts as infinity, and adding 0 makes both zeros alike.
__device__ std::uint64_t rank_key(float score, int expert) {
  const std::uint32_t bits = __float_as_uint(isnan(score) ? INFINITY : score + 0.0f);
  return std::uint64_t{bits >> 31 ? ~bits : bits | 0x80000000} << 32 | ~static_cast<std::uint32_t>(expert);
}

// A warp's work. Lane i ends with the row's choice i.
__device__ void choose_for_row(const ExpertsOperands& operands, int row, ExpertChoice* choices) {
  const Routing& routing = operands.routing;
  const int lane = threadIdx.x % kWarpThreads;
  if (row >= operands.rows) return;
  ExpertChoice choice{kNoExpert, 0};
  if (!operands.places || operands.places[row].page != RowPlace::kPadding) {
    const float* const scores = operands.scores + std::int64_t{row} * padded(routing.score_columns());
    choice.expert = routing.experts + lane - routing.top_k;
    std::uint64_t last = UINT64_MAX;
    for (int rank = 0; rank < routing.top_k; ++rank) {
      std::uint64_t best = 0;
#pragma unroll 4
      for (int expert = lane; expert < routing.experts; expert += kWarpThreads) {
        const std::uint64_t key = rank_key(scores[expert], expert);
        if (key < last && key > best) best = key;
      }
      const std::uint32_t high = __reduce_max_sync(kWholeWarp, static_cast<std::uint32_t>(best >> 32));
      const std::uint32_t low =
          __reduce_max_sync(kWholeWarp, best >> 32 == high ? static_cast<std::uint32_t>(best) : 0);
      last = std::uint64_t{high} << 32 | low;
      if (lane == rank) choice.expert = static_cast<int>(~low);
    }

    const bool is_routed = lane < routing.top_k;
    const float score = lane < routing.chosen() ? scores[min(choice.expert, routing.experts)] : 0;
    const float highest = __shfl_sync(kWholeWarp, score, 0);
    const float power = is_routed ? expf(score - highest) : 0;
    float total = routing.renormalize ? power : 0;
    for (int expert = lane; !routing.renormalize && expert < routing.experts; expert += kWarpThreads) {
      total += expf(scores[expert] - highest);
    }
    total = sum_warp(total);
    choice.weight = is_routed ? power / total * (operands.scales ? operands.scales[choice.expert] : 1)
                              : times_sigmoid(1, score);
  }
  if (lane < routing.chosen()) choices[row * routing.chosen() + lane] = choice;
}

__global__ void __launch_bounds__(kRouteThreads)
    choose_experts(const ExpertsOperands operands, ExpertChoice* choices) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  choose_for_row(operands, blockIdx.x * kRouteWarps + threadIdx.x / kWarpThreads, choices);
}

// The sum of the values of the threads before this one.
__device__ int2 sum_of_earlier_threads(int2 own) {
  __shared__ int2 of_warp[kRouteWarps];
  const int lane = threadIdx.x % kWarpThreads;
  const int warp = threadIdx.x / kWarpThreads;
  int2 sum = own;
  for (int step = 1; step < kWarpThreads; step *= 2) {
    const int2 earlier{__shfl_up_sync(kWholeWarp, sum.x, step), __shfl_up_sync(kWholeWarp, sum.y, step)};
    if (lane >= step) sum = {sum.x + earlier.x, sum.y + earlier.y};
  }
  if (lane == kWarpThreads - 1) of_warp[warp] = sum;
  __syncthreads();
  const int2 earlier = lane < warp ? of_warp[lane] : int2{0, 0};
  return make_int2(sum.x - own.x + __reduce_add_sync(kWholeWarp, earlier.x),
                   sum.y - own.y + __reduce_add_sync(kWholeWarp, earlier.y));
}

// Adds each expert's first slot to `next_slots`. The first block also lists the groups.
__device__ void lay_out_experts(const ExpertsOperands& operands, const ExpertRoutes& routes,
                                const int* counts, int* next_slots) {
  __shared__ int used_groups;
  const int first = threadIdx.x * kThreadExperts;
  const int end = min(first + kThreadExperts, operands.routing.all_experts());
  int2 own{0, 0};
  for (int expert = first; expert < end; ++expert) {
    own = {own.x + counts[expert], own.y + ceil_div(counts[expert], routes.group_rows)};
  }
  auto [slot, group] = sum_of_earlier_threads(own);
  for (int expert = first; expert < end; slot += counts[expert++]) {
    next_slots[expert] += slot;
    if (blockIdx.x > 0 || counts[expert] == 0) continue;
    for (int row = 0; row < counts[expert]; row += routes.group_rows) {
      routes.groups[group++] = {expert, slot + row, min(routes.group_rows, counts[expert] - row)};
    }
    if (operands.bytes_read) {
      atomicAdd(reinterpret_cast<unsigned long long*>(operands.bytes_read), routes.expert_bytes);
    }
  }
  if (threadIdx.x == kRouteThreads - 1) used_groups = group;
  __syncthreads();
  if (blockIdx.x > 0) return;
  for (int i = used_groups + threadIdx.x; i < routes.group_count; i += kRouteThreads) routes.groups[i] = {};
}

__global__ void __launch_bounds__(kRouteThreads)
    group_by_expert(const ExpertsOperands operands, const ExpertRoutes routes, int block_rows) {
  __shared__ ExpertChoice few_choices[kRouteWarps * kMaxChosenExperts];
  __shared__ int counts[kRouteThreads * kThreadExperts];
  __shared__ int next_slots[kRouteThreads * kThreadExperts];  // For this block's rows.
  const int chosen = operands.routing.chosen();
  const int first_row = blockIdx.x * block_rows;
  const int rows = min(block_rows, operands.rows - first_row);
  for (int expert = threadIdx.x; expert < operands.routing.all_experts(); expert += kRouteThreads) {
    counts[expert] = next_slots[expert] = 0;
  }
  let_next_kernel_start();
  wait_for_previous_kernel();
  const bool chooses = operands.rows <= kRouteWarps;
  if (chooses) choose_for_row(operands, threadIdx.x / kWarpThreads, few_choices);
  const ExpertChoice* const choices = chooses ? few_choices : routes.choices;
  __syncthreads();

#pragma unroll 4
  for (int i = threadIdx.x; i < operands.rows * chosen; i += kRouteThreads) {
    const int expert = choices[i].expert;
    if (expert == kNoExpert) continue;
    atomicAdd(&counts[expert], 1);
    if (i < first_row * chosen) atomicAdd(&next_slots[expert], 1);
  }
  __syncthreads();
  lay_out_experts(operands, routes, counts, next_slots);

  ExpertSlot* const slots = routes.slots + first_row * chosen;
  for (int i = threadIdx.x; i < rows * chosen; i += kRouteThreads) {
    const auto [expert, weight] = choices[first_row * chosen + i];
    slots[i] = {expert == kNoExpert ? kNoExpert : atomicAdd(&next_slots[expert], 1), weight};
  }
  __syncthreads();

  const int packs = padded(operands.hidden) / kRowUnit;
  for (int i = threadIdx.x; i < rows * packs; i += kRouteThreads) {
    const uint4 pack = static_cast<const uint4*>(operands.in)[std::int64_t{first_row} * packs + i];
    for (int choice = 0; choice < chosen; ++choice) {
      const std::int64_t slot = slots[i / packs * chosen + choice].index;
      if (slot != kNoExpert) static_cast<uint4*>(routes.copies)[slot * packs + i % packs] = pack;
    }
  }
}

__global__ void sum_experts(const ExpertSlot* slots, int chosen, const float* results, int stride,
                            float* out) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int column = pack_index() * 4;
  if (column >= stride) return;
  slots += block_row() * chosen;
  Pack<float, 4> sum{};
  if (slots->index != kNoExpert) {
#pragma unroll 4
    for (int choice = 0; choice < chosen; ++choice) {
      const auto [slot, weight] = slots[choice];
      const auto result = Pack<float, 4>::load(results + std::int64_t{slot} * stride + column);
      for (int i = 0; i < 4; ++i) sum.set(i, fmaf(weight, result[i], sum[i]));
    }
  }
  sum.store(out + block_row() * stride + column);
}

}  // namespace

cudaError_t route_to_experts(const ExpertsOperands& operands, const ExpertRoutes& routes, int multiprocessors,
                             Queue queue) {
  if (operands.rows > kRouteWarps) {
    const LaunchShape shape{dim3(ceil_div(operands.rows, kRouteWarps)), kRouteThreads, queue};
    const cudaError_t status = launch(choose_experts, shape, operands, routes.choices);
    if (status != cudaSuccess) return status;
  }
  // Two blocks on each multiprocessor keep enough of the copies in flight, and more would only count again.
  const int block_rows = ceil_div(operands.rows, 2 * multiprocessors);
  return launch(group_by_expert, {dim3(ceil_div(operands.rows, block_rows)), kRouteThreads, queue}, operands,
                routes, block_rows);
}

cudaError_t sum_expert_results(const ExpertsOperands& operands, const ExpertSlot* slots, const float* results,
                               Queue queue) {
  const int stride = padded(operands.hidden);
  return launch(sum_experts, pack_grid(operands.rows, stride / 4, queue), slots, operands.routing.chosen(),
                results, stride, operands.out);
}

}  // namespace quire::cuda
