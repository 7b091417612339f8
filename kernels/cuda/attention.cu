// The engine's attention: its pages as a source for attention_blocks.cuh, and the launches of one call.
#include "kernels/cuda/append.cuh"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_blocks.cuh"
#include "kernels/cuda/attention_wgmma.h"
#include "kernels/cuda/scoring.cuh"

namespace quire::cuda {
namespace {

// NOLINTNEXTLINE(misc-multiple-inheritance): a Source is flat, and the wgmma kernel takes the two apart.
struct EngineSource : AttentionOperands, Scoring {
  static constexpr bool kBeginsAtAnyKey = false;
  static constexpr bool kHasMask = false;
  static constexpr bool kScalesTokens = true;

  __device__ const std::int32_t* page_table(int first_page) const { return page_ids + first_page; }

  template <typename Element>
  __device__ CachedRow<Element> row(const std::int32_t* table, int key_in_page, int kv_head, CachePart part,
                                    int key, int head_dim) const {
    const int page = __ldg(table + (key_in_page >> (__ffs(shape.page_tokens) - 1)));
    if constexpr (std::is_same_v<Element, std::int8_t>) {
      const CodedRow row(*this, page, kv_head, part, key);
      return {row.codes, padded_codes(head_dim), row.scale};
    } else {
      return {cache_row<Element>(*this, page, kv_head, part, key), padded(head_dim)};
    }
  }

  const std::int32_t* page_ids;
};

constexpr int kMergeThreads = 256;

// The grid is (merge, the row's threads), and a thread takes two columns.
template <typename T>
__global__ void merge_partials(const AttentionOperands operands, const AttentionMerge* merges) {
  let_next_kernel_start();
  const AttentionMerge row = load_ahead(merges + blockIdx.x);
  if (leaves_at_once(row.pieces > 0)) return;
  wait_for_previous_kernel();
  const int index = (blockIdx.y * kMergeThreads + threadIdx.x) * 2;
  if (row.pieces == 0 || index >= operands.shape.out_columns()) return;
  const int head = index / operands.shape.head_dim;
  const int column = index % operands.shape.head_dim;
  float sums[2] = {};
  const Normalizer normalizer = merge_splits(operands, row, head, column, sums);
  *reinterpret_cast<std::uint32_t*>(out_head<T>(operands, row.row, head) + column) =
      finish_pair<T>(sums[0], sums[1], inverse_total_of(operands, head, normalizer));
}

template <typename T, int kDim, bool kCoded = false>
cudaError_t launch_both_kinds(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                              Queue queue) {
  const EngineSource source{operands, Scoring(operands), plan.page_ids.data()};
  const cudaError_t status = launch_items<T, WideBlock<kDim>, kCoded>(source, plan.wide, queue);
  if (status != cudaSuccess) return status;
  return launch_items<T, NarrowBlock<kDim>, kCoded>(source, plan.narrow, queue);
}

template <typename T>
cudaError_t attend_items(const AttentionOperands& operands, const DeviceAttentionPlan& plan, Queue queue) {
  const int head_dim = operands.shape.head_dim;
  if (operands.recipe == AttentionRecipe::kWgmma && head_dim <= kMaxWgmmaHeadDim)
    return attend_items_by_wgmma(operands, plan, queue);
  if (is_coded(operands.cache_format)) {
    if (head_dim <= 64) return launch_both_kinds<T, 64, true>(operands, plan, queue);
    if (head_dim <= 128) return launch_both_kinds<T, 128, true>(operands, plan, queue);
    if (head_dim <= 256) return launch_both_kinds<T, 256, true>(operands, plan, queue);
    return launch_both_kinds<T, kMaxHeadDim, true>(operands, plan, queue);
  }
  if (head_dim <= 64) return launch_both_kinds<T, 64>(operands, plan, queue);
  if (head_dim <= 80) return launch_both_kinds<T, 80>(operands, plan, queue);
  if (head_dim <= 96) return launch_both_kinds<T, 96>(operands, plan, queue);
  if (head_dim <= 128) return launch_both_kinds<T, 128>(operands, plan, queue);
  if (head_dim <= 256) return launch_both_kinds<T, 256>(operands, plan, queue);
  return launch_both_kinds<T, kMaxHeadDim>(operands, plan, queue);
}

}  // namespace

cudaError_t attend(const AttentionOperands& operands, const DeviceAttentionPlan& plan, Queue queue) {
  return with_half_type(operands.type, [&]<typename T>(T) {
    const bool whole_loads = operands.shape.head_dim / 2 % kRowUnit == 0;
    const auto append = whole_loads ? launch_append<T, kRowUnit> : launch_append<T, 1>;
    cudaError_t status = append(operands, plan.places, queue);
    if (status == cudaSuccess) status = attend_items<T>(operands, plan, queue);
    if (status != cudaSuccess) return status;
    const dim3 grid(plan.merges.size(), ceil_div(operands.shape.out_columns() / 2, kMergeThreads));
    return launch(merge_partials<T>, {grid, kMergeThreads, queue}, operands, plan.merges.data());
  });
}

}  // namespace quire::cuda
