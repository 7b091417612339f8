// The launches of the library's calls: plan, append, attend and merge.
#include "kernels/cuda/attention_blocks.cuh"
#include "kernels/cuda/operator.h"
#include "kernels/cuda/operator_append.cuh"
#include "kernels/cuda/operator_general.cuh"
#include "kernels/cuda/operator_plan.cuh"

namespace quire::cuda {
namespace {

constexpr int kMaxFusedPlanBlocks = 256;  // Each of them checks all of query_starts.
constexpr int kMergeThreads = 256;

// A block plans one token.
__global__ void __launch_bounds__(kPlanThreads)
    plan_paged(const __grid_constant__ op::Paged paged, const __grid_constant__ OperatorSource source,
               const __grid_constant__ OperatorPlan plan, std::int32_t* status) {
  SequencePlanner(source, plan, status, blockIdx.x, blockIdx.x, 1).run(paged.is_active(blockIdx.x));
}

__global__ void __launch_bounds__(kPlanThreads)
    plan_fused(const std::int32_t* starts, const __grid_constant__ OperatorSource source,
               const __grid_constant__ OperatorPlan plan, std::int32_t* status) {
  bool is_bad = starts[0] != 0 || starts[plan.sequences] != plan.tokens;
  for (int i = threadIdx.x; i < plan.sequences; i += kPlanThreads) is_bad |= starts[i] > starts[i + 1];
  is_bad = __syncthreads_or(is_bad) != 0;
  if (is_bad) SequencePlanner::report(status, op::kBadQueryStarts);

  // Bad starts give way to even shares of the rows, which are zeroed.
  const auto start = [&](int sequence) {
    return is_bad ? min(sequence * ceil_div(plan.tokens, plan.sequences), plan.tokens) : starts[sequence];
  };
  for (int sequence = blockIdx.x; sequence < plan.sequences; sequence += gridDim.x) {
    const int first_row = start(sequence);
    SequencePlanner(source, plan, status, sequence, first_row, start(sequence + 1) - first_row).run(!is_bad);
  }
}

// The grid is (lane, KV head, share of the columns). With no items, it is dense attention of `tokens` rows.
__global__ void __launch_bounds__(GeneralBlock::kThreads, 2)
    attend_general(const __grid_constant__ OperatorSource source, const AttentionItem* items, int tokens) {
  const int first_row = blockIdx.x * kNarrowRows;
  AttentionItem item =
      items ? items[blockIdx.x]
            : AttentionItem{{.tokens = tokens}, first_row, min(first_row + kNarrowRows, tokens), 0, tokens};
  while (item.end_key > 0) {
    GeneralBlock(source, item).run();
    if (item.next == 0) break;
    item = items[item.next];
    __syncwarp();  // The warp has stored its sums.
  }
}

// The grid is (merge, the row's threads), and a thread takes one column.
__global__ void merge_columns(const __grid_constant__ OperatorSource source, const AttentionMerge* merges) {
  const AttentionMerge row = merges[blockIdx.x];
  const int index = blockIdx.y * kMergeThreads + threadIdx.x;
  if (row.pieces == 0 || index >= source.shape.out_columns()) return;
  const int head = index / source.shape.head_dim;
  const int column = index % source.shape.head_dim;
  float sum[1] = {};
  const Normalizer normalizer = merge_splits(source, row, head, column, sum);
  with_float_type(source.type, [&]<typename T>(T) {
    out_head<T>(source, row.row, head)[column] = finish_one<T>(sum[0], normalizer.inverse_total());
  });
}

// Whether every row of a view starts at a multiple of `bytes`.
bool is_aligned(int bytes, int element_bytes, const void* data, auto... strides) {
  return reinterpret_cast<std::uintptr_t>(data) % bytes == 0 &&
         ((strides * element_bytes % bytes == 0) && ...);
}

bool is_aligned_to_16(const op::Pages& pages, int element_bytes) {
  return std::ranges::all_of(std::array{pages.keys, pages.values}, [&](const op::Cache& cache) {
    return is_aligned(16, element_bytes, cache.data, cache.block_stride, cache.slot_stride,
                      cache.head_stride);
  });
}

// The recipe finds the largest score before it scales, and rounds its product with the scale apart.
bool suits_tensor_cores(const OperatorSource& source) {
  const op::HeadRows& query = source.query;
  return source.type != ElementType::kFloat32 && source.shape.head_dim <= 128 && source.scale >= 0x1p-60f &&
         source.scale <= 0x1p4f && is_aligned(4, 2, query.data, query.token_stride, query.head_stride) &&
         is_aligned(4, 2, source.out, source.shape.head_dim) &&
         is_aligned_to_16(source.pages, source.int8_cache ? 1 : 2);
}

template <typename Call>
OperatorSource source_of(const Call& call) {
  return {.shape = {call.heads.query, call.heads.kv, call.heads.size},
          .scale = call.scale * kLog2E,
          .query = call.query,
          .out = call.out};
}

cudaError_t launch_general(const OperatorSource& source, const AttentionItem* items, std::int64_t blocks,
                           int tokens, cudaStream_t stream) {
  const int head_dim = source.shape.head_dim;
  const dim3 grid(blocks, source.shape.kv_heads, ceil_div(head_dim, GeneralBlock::kMaxColumns));
  // The limit belongs to the kernel, so it must not vary: other threads may be launching it too.
  return launch(attend_general,
                {.grid = grid,
                 .threads = GeneralBlock::kThreads,
                 .queue = stream,
                 .shared_bytes = GeneralBlock::shared_bytes(head_dim),
                 .most_shared_bytes = GeneralBlock::shared_bytes(op::kMaxDenseHeadSize)},
                source, items, tokens);
}

// Only paged attention has an int8 cache, and it has no wide items.
template <typename T, int kDim>
cudaError_t launch_both_kinds(const OperatorSource& source, std::span<const AttentionItem> wide,
                              std::span<const AttentionItem> narrow, cudaStream_t stream) {
  if (source.int8_cache) return launch_items<T, NarrowBlock<kDim>, true>(source, narrow, stream);
  const cudaError_t status = launch_items<T, WideBlock<kDim>, false>(source, wide, stream);
  return status != cudaSuccess ? status : launch_items<T, NarrowBlock<kDim>, false>(source, narrow, stream);
}

cudaError_t attend_items(const OperatorSource& source, const OperatorPlan& plan, cudaStream_t stream) {
  const std::span<const AttentionItem> wide(plan.wide, plan.wide_slots());
  const std::span<const AttentionItem> narrow(plan.narrow, plan.split_items() * plan.lanes);
  if (!suits_tensor_cores(source)) {
    const cudaError_t status = launch_general(source, wide.data(), std::ssize(wide), 0, stream);
    return status != cudaSuccess ? status
                                 : launch_general(source, narrow.data(), std::ssize(narrow), 0, stream);
  }
  return with_half_type(source.type, [&]<typename T>(T) {
    const auto on_tensor_cores =
        source.shape.head_dim <= 64 ? launch_both_kinds<T, 64> : launch_both_kinds<T, 128>;
    return on_tensor_cores(source, wide, narrow, stream);
  });
}

cudaError_t attend_and_merge(const OperatorSource& source, const OperatorPlan& plan, cudaStream_t stream) {
  const cudaError_t status = attend_items(source, plan, stream);
  if (status != cudaSuccess) return status;
  const dim3 grid(plan.merge_slots(), ceil_div(source.shape.out_columns(), kMergeThreads));
  return launch(merge_columns, {grid, kMergeThreads, stream}, source, plan.merges);
}

template <typename T, int kCount>
cudaError_t launch_store(const op::Fused& fused, const RowPlace* places, cudaStream_t stream) {
  const int threads = (fused.heads.query + 2 * fused.heads.kv) * fused.heads.size / kCount;
  const dim3 grid(fused.tokens, ceil_div(threads, kStoreThreads));
  return launch(rotate_and_store<T, kCount>, {grid, kStoreThreads, stream}, fused, places);
}

cudaError_t append(const op::Fused& fused, const RowPlace* places, cudaStream_t stream) {
  if (fused.type == ElementType::kFloat32) return launch_store<float, 1>(fused, places, stream);
  const auto has_whole_loads = [](const op::HeadRows& rows) {
    return is_aligned(16, 2, rows.data, rows.token_stride, rows.head_stride);
  };
  const bool whole_loads =
      std::ranges::all_of(std::array{fused.query, fused.key, fused.value}, has_whole_loads) &&
      is_aligned(16, 2, fused.out, fused.heads.size, fused.rotary_size / 2) &&
      is_aligned(16, 4, fused.rope, fused.rope_stride) && is_aligned_to_16(fused.pages, 2);
  return with_half_type(fused.type, [&]<typename T>(T) {
    return (whole_loads ? launch_store<T, kRowUnit> : launch_store<T, 1>)(fused, places, stream);
  });
}

}  // namespace

std::size_t workspace_bytes(const op::Paged& paged) {
  return Workspace(paged, paged.tokens, kNarrowRows, nullptr).bytes;
}

// The general kernel has the most items, and it is the pointers that may call for it.
std::size_t workspace_bytes(const op::Fused& fused) {
  return Workspace(fused, fused.sequences, kNarrowRows, nullptr).bytes;
}

std::size_t workspace_bytes(const op::Dense& /*dense*/) { return 0; }

cudaError_t run(const op::Paged& paged, const OperatorContext& context) {
  const Workspace workspace(paged, paged.tokens, kNarrowRows, context.workspace);
  OperatorSource source = source_of(paged);
  source.type = paged.type;
  source.pages = paged.pages;
  source.int8_cache = paged.int8_cache;
  source.key_dequantization = paged.key_dequantization;
  source.value_dequantization = paged.value_dequantization;
  source.mask = paged.mask;
  source.alibi_slopes = paged.alibi_slopes;
  source.partials = workspace.partials;
  const cudaError_t status = launch(plan_paged, {dim3(paged.tokens), kPlanThreads, context.stream}, paged,
                                    source, workspace.plan, context.status);
  return status != cudaSuccess ? status : attend_and_merge(source, workspace.plan, context.stream);
}

cudaError_t run(const op::Fused& fused, const OperatorContext& context) {
  OperatorSource source = source_of(fused);
  source.type = fused.type;
  source.query = {fused.out, source.shape.out_columns(), fused.heads.size};
  source.pages = fused.pages;
  source.window = fused.window;
  source.splits = Splits(fused.window);
  const int tile_rows = suits_tensor_cores(source) ? wide_rows(fused.heads.size) : kNarrowRows;
  const Workspace workspace(fused, fused.sequences, tile_rows, context.workspace);
  source.partials = workspace.partials;
  const dim3 grid(std::min(fused.sequences, kMaxFusedPlanBlocks));
  cudaError_t status = launch(plan_fused, {grid, kPlanThreads, context.stream}, fused.query_starts, source,
                              workspace.plan, context.status);
  if (status == cudaSuccess) status = append(fused, workspace.plan.places, context.stream);
  return status != cudaSuccess ? status : attend_and_merge(source, workspace.plan, context.stream);
}

cudaError_t run(const op::Dense& dense, const OperatorContext& context) {
  const auto as_block = [](const op::HeadRows& rows) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): only a fused call writes a cache.
    return op::Cache{const_cast<void*>(rows.data), 0, rows.token_stride, rows.head_stride};
  };
  OperatorSource source = source_of(dense);
  source.pages = {
      .keys = as_block(dense.key), .values = as_block(dense.value), .block_size = op::kMaxContext};
  return launch_general(source, nullptr, ceil_div(dense.tokens, kNarrowRows), dense.tokens, context.stream);
}

}  // namespace quire::cuda
