#include "kernels/cuda/experts.h"

#include <algorithm>
#include <climits>

#include "kernels/cuda/expert_routing.h"
#include "kernels/cuda/gemm_fp8.h"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/cuda/quantized_wgmma.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

// With 512 experts, top 10 and a hidden size of 4,096, a pass still gives each expert a hundred rows.
constexpr std::int64_t kMostExpertScratchBytes = std::int64_t{1} << 30;

constexpr int kTallestGroup = 128;

// For the input of either GEMM, in turn.
std::int64_t fp8_bytes_of_slot(const ExpertsOperands& operands) {
  if (operands.gate_up.fp8 == Fp8Arithmetic::kNone && operands.down.fp8 == Fp8Arithmetic::kNone) return 0;
  return Fp8Rows::most_row_bytes(std::max(operands.hidden, operands.width));
}

std::int64_t scratch_bytes_of_row(const ExpertsOperands& operands) {
  return operands.routing.chosen() *
         (fp8_bytes_of_slot(operands) + padded(operands.hidden) * sizeof(float) + padded(operands.width) * 2 +
          sizeof(RowGroup) + sizeof(ExpertChoice) + sizeof(ExpertSlot));
}

int most_pass_rows(const ExpertsOperands& operands) {
  return std::min<std::int64_t>(operands.rows, kMostExpertScratchBytes / scratch_bytes_of_row(operands));
}

// Each expert's last group may have a single row.
int most_groups(const Routing& routing, int rows, int group_rows) {
  const int slots = rows * routing.chosen();
  const int experts = std::min(routing.experts, rows * routing.top_k) + routing.shared_experts;
  return (slots + experts * (group_rows - 1)) / group_rows;
}

// Of the heights that have a tile for both GEMMs, the lowest that holds `rows`, or else the tallest.
int group_rows_for(const ExpertsOperands& operands, int rows, int max_shared_bytes) {
  int found = 0;
  for (int height = 8; height <= kTallestGroup && found < rows; height *= 2) {
    const auto has_tile = [&](const ExpertMatrices& matrices) {
      return std::ranges::any_of(kGemmTiles, [&](const GemmTile& tile) {
        return tile.rows == height && tile.serves(matrices.scheme, max_shared_bytes);
      });
    };
    if (has_tile(operands.gate_up) && has_tile(operands.down)) found = height;
  }
  return found;
}

cudaError_t round_and_multiply(GemmOperands gemm, void* rounded, const ExpertsPlan& plan, Queue queue) {
  const cudaError_t status = round_to_fp8(gemm.type, gemm.in, gemm.rows, gemm.inputs, rounded, queue);
  if (status != cudaSuccess) return status;
  gemm.in = rounded;
  return multiply_fp8(gemm, choose_fp8_tile(gemm, plan.multiprocessors, plan.group_rows),
                      plan.multiprocessors, queue);
}

cudaError_t run_pass(const ExpertsOperands& operands, const ExpertsPlan& plan, Queue queue) {
  const int hidden = padded(operands.hidden);
  const int width = padded(operands.width);
  const int slots = operands.rows * operands.routing.chosen();
  std::byte* const copies = operands.scratch + slots * fp8_bytes_of_slot(operands);
  auto* const results = reinterpret_cast<float*>(copies);
  std::byte* const activations = copies + std::int64_t{slots} * hidden * sizeof(float);
  auto* const groups = reinterpret_cast<RowGroup*>(activations + std::int64_t{slots} * width * 2);
  auto* const choices = reinterpret_cast<ExpertChoice*>(groups + slots);
  const int group_count = most_groups(operands.routing, operands.rows, plan.group_rows);

  const auto gemm_of = [&](const ExpertMatrices& matrices, GemmOutput output, const void* in, void* out) {
    const bool gated = output == GemmOutput::kGated;
    return GemmOperands{
        .type = operands.type,
        .scheme = matrices.scheme,
        .output = output,
        .rows = slots,
        .outputs = gated ? 2 * width : hidden,
        .inputs = gated ? hidden : width,
        .in = in,
        .weight = matrices.weights,
        .out = out,
        .activation = operands.activation,
        .groups = {.list = groups, .count = group_count, .experts = operands.routing.all_experts()},
        .bias = matrices.bias,
        .bias_outputs = gated ? operands.width : operands.hidden,
        .fp8 = matrices.fp8};
  };
  const GemmOperands gate_up = gemm_of(operands.gate_up, GemmOutput::kGated, copies, activations);
  const GemmOperands down = gemm_of(operands.down, GemmOutput::kFloat32, activations, results);
  const auto run = [&](const GemmOperands& gemm, int tile) {
    static_assert(QuantizedWgmmaTile().rows == kGroupedWgmmaTile.rows);
    if (gemm.fp8 != Fp8Arithmetic::kNone) return round_and_multiply(gemm, operands.scratch, plan, queue);
    if (!plan.wgmma) return multiply(gemm, tile, queue);
    return gemm.scheme ? multiply_by_wgmma(gemm, QuantizedWgmmaTile(), plan.multiprocessors, queue)
                       : multiply_by_wgmma(gemm, kGroupedWgmmaTile, plan.multiprocessors, queue);
  };
  const ExpertRoutes routes{.choices = choices,
                            .slots = reinterpret_cast<ExpertSlot*>(choices + slots),
                            .copies = copies,
                            .groups = groups,
                            .group_count = group_count,
                            .group_rows = plan.group_rows,
                            .expert_bytes = gate_up.weight_bytes() + down.weight_bytes()};

  cudaError_t status = route_to_experts(operands, routes, plan.multiprocessors, queue);
  if (status == cudaSuccess) status = run(gate_up, plan.gate_up_tile);
  if (status == cudaSuccess) status = run(down, plan.down_tile);
  return status == cudaSuccess ? sum_expert_results(operands, routes.slots, results, queue) : status;
}

}  // namespace

std::int64_t scratch_bytes(const ExpertsOperands& operands) {
  return most_pass_rows(operands) * scratch_bytes_of_row(operands);
}

ExpertsPlan plan_experts(const ExpertsOperands& operands, int multiprocessors, int max_shared_bytes,
                         bool allows_wgmma) {
  if (operands.rows == 0) return {};
  const Routing& routing = operands.routing;
  const int rows = ceil_div(operands.rows, ceil_div(operands.rows, most_pass_rows(operands)));

  // Twice the mean, so that most experts are one group and are read once. Rows that a group lacks are not
  // loaded, and up to a hundred cost less time on the tensor cores than the weights take to arrive.
  const int twice_mean = routing.experts > 0 ? ceil_div(2 * rows * routing.top_k, routing.experts) : rows;
  const int group_rows = group_rows_for(operands, std::min(rows, std::max(16, twice_mean)), max_shared_bytes);
  const int groups = most_groups(routing, rows, group_rows);
  const auto tile_for = [&](const std::optional<Scheme>& scheme, int outputs) {
    const auto cost = [&](const GemmTile& tile) {
      if (tile.rows != group_rows || !tile.serves(scheme, max_shared_bytes)) return INT_MAX;
      return estimated_cost(tile, groups * group_rows, outputs, multiprocessors);
    };
    return static_cast<int>(std::ranges::min_element(kGemmTiles, {}, cost) - kGemmTiles.begin());
  };
  const bool suits_wgmma = (operands.gate_up.scheme || wgmma_takes(padded(operands.hidden))) &&
                           (operands.down.scheme || wgmma_takes(padded(operands.width)));
  return {.pass_rows = rows,
          .group_rows = group_rows,
          .gate_up_tile = tile_for(operands.gate_up.scheme, 2 * padded(operands.width)),
          .down_tile = tile_for(operands.down.scheme, padded(operands.hidden)),
          .wgmma = allows_wgmma && suits_wgmma && group_rows == kGroupedWgmmaTile.rows,
          .multiprocessors = multiprocessors};
}

cudaError_t mix_experts(const ExpertsOperands& operands, const ExpertsPlan& plan, Queue queue) {
  for (std::int64_t first = 0; first < operands.rows; first += plan.pass_rows) {
    ExpertsOperands pass = operands;
    pass.rows = std::min<int>(plan.pass_rows, operands.rows - first);
    pass.in = static_cast<const std::byte*>(operands.in) + first * padded(operands.hidden) * 2;
    pass.scores += first * padded(operands.routing.score_columns());
    pass.out += first * padded(operands.hidden);
    if (pass.places) pass.places += first;
    if (const cudaError_t status = run_pass(pass, plan, queue); status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace quire::cuda
