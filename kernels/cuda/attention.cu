// Moves attention's data: pages to shared memory, queries to registers, and sums back. The arithmetic is
// all in attention_recipe.cuh.
#include <algorithm>

#include "kernels/cuda/append.cuh"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_recipe.cuh"
#include "kernels/cuda/attention_rows.cuh"
#include "kernels/cuda/attention_wgmma.h"

namespace quire::cuda {
namespace {

// A warp takes 16 rows and a share of the values' columns. Warps with the same rows each compute the
// scores: cutting the keys among them instead would change the order of the sums.
template <int kDim, int kRows, int kColumnWarpCount>
struct BlockShape {
  using Tile = KeyTile<kDim>;
  static constexpr int kColumnWarps = kColumnWarpCount;
  static constexpr int kColumns = kDim / kColumnWarps;
  static constexpr int kWarps = kRows / 16 * kColumnWarps;
  static constexpr int kThreads = kWarps * kWarpThreads;
  static constexpr int kStages = 3;  // Two tiles are on their way while one is used.
  static constexpr int kStageBytes = 2 * Tile::kBytes;
  static_assert(kColumns % 16 == 0 && kSplitKeys % Tile::kKeys == 0 && kStages * kStageBytes <= 99 << 10);
};

// Bound by memory, where zero columns cost nothing, so one kernel serves the head sizes that share a layout.
template <int kDim>
using NarrowBlock = BlockShape<KeyTile<kDim>::kChunks * 8, kNarrowRows, kDim % 64 == 0 ? 4 : 2>;

// A warp has registers for two sets of sums of at most 128 columns.
template <int kDim>
using WideBlock = BlockShape<kDim, wide_rows(kDim), ceil_div(kDim, 128)>;

// Starts to copy K and V of the tile at `first_key`. What is past `end_key` or the head's end
// becomes zero unread. A warp copies runs of up to 16 keys, which lie together in a page of any size.
// Most tiles are kWhole, with nothing to zero, which turns their sizes and strides into constants.
template <typename T, typename Block, bool kWhole>
__device__ void start_tile(const AttentionOperands& operands, const std::int32_t* page_table, int kv_head,
                           int warp, int first_key, int end_key, std::uint32_t stage) {
  using Tile = Block::Tile;
  constexpr int kRunKeys = std::min(16, 2 * Tile::kKeys / Block::kWarps);
  constexpr int kRuns = Tile::kKeys / kRunKeys;
  static_assert(kRunKeys % 8 == 0 && 2 * kRuns % Block::kWarps == 0);
  constexpr int kStepKeys = kWarpThreads / Tile::kGroup;
  const AttentionShape& shape = operands.shape;
  const int head_dim = kWhole ? Tile::kDim : shape.head_dim;
  const int page_shift = __ffs(shape.page_tokens) - 1;
  const int lane_key = threadIdx.x % kWarpThreads / Tile::kGroup;
  const int lane_chunk = threadIdx.x % Tile::kGroup;
#pragma unroll
  for (int pass = 0; pass < 2 * kRuns / Block::kWarps; ++pass) {
    const int run = pass * Block::kWarps + warp;
    const int key = first_key + run % kRuns * kRunKeys + lane_key;
    const int page = __ldg(page_table + ((kWhole ? key : min(key, end_key - 1)) >> page_shift));
    const CachePart part = run < kRuns ? CachePart::kKeys : CachePart::kValues;
    const T* from = cache_row<T>(operands, page, kv_head, part, key) + lane_chunk * 8;
#pragma unroll
    for (int step = 0; step < kRunKeys; step += kStepKeys) {
      const std::uint32_t to = stage + (run * kRunKeys + step / 8 * 8) * Tile::kChunks * 16 +
                               Tile::offset(step % 8 + lane_key, lane_chunk);
      const int bytes_left = kWhole || key + step < end_key ? head_dim * 2 - lane_chunk * 16 : 0;
#pragma unroll
      for (int chunk = 0; chunk < Tile::kChunks; chunk += Tile::kGroup) {
        copy_async(to + chunk * 16, from + chunk * 8, max(0, min(16, bytes_left - chunk * 16)));
      }
      from += kStepKeys * padded(head_dim);
    }
  }
}

// The block's KV head is blockIdx.x. `item` is read again at the end, as registers are short.
template <typename T, typename Block>
__device__ void attend_item(const AttentionOperands& operands, const AttentionItem& item,
                            const std::int32_t* page_ids, float scale) {
  using Tile = Block::Tile;
  extern __shared__ __align__(128) unsigned char stages[];
  const AttentionShape& shape = operands.shape;
  const int kv_head = blockIdx.x;
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int begin_key = uniform(item.begin_key);
  const int end_key = uniform(item.end_key);
  const std::int32_t* page_table = page_ids + uniform(item.slice.first_page);

  const auto stage_of = [&](unsigned key) -> std::uint32_t {
    return __cvta_generic_to_shared(stages) + key / Tile::kKeys % Block::kStages * Block::kStageBytes;
  };
  const auto prefetch = [&](int key) {
    if (key + Tile::kKeys <= end_key && shape.head_dim == Tile::kDim) {
      start_tile<T, Block, true>(operands, page_table, kv_head, warp, key, end_key, stage_of(key));
    } else if (key < end_key) {
      start_tile<T, Block, false>(operands, page_table, kv_head, warp, key, end_key, stage_of(key));
    }
    commit_copies();  // Even with none, so that each tile is the same number of groups behind.
  };
  constexpr int kKeysAhead = (Block::kStages - 1) * Tile::kKeys;
#pragma unroll 1
  for (int ahead = 0; ahead < kKeysAhead; ahead += Tile::kKeys) prefetch(begin_key + ahead);

  const int first_column = warp % Block::kColumnWarps * Block::kColumns;
  const int warp_row = item.begin_packed_row + warp / Block::kColumnWarps * 16;
  const int lane_row = warp_row + threadIdx.x % kWarpThreads / 4;
  const auto query = [&](int packed_row) { return Query(shape, item, kv_head, packed_row); };
  const int positions[2] = {query(lane_row).position,
                            warp_row < item.end_packed_row ? query(lane_row + 8).position : -1};

  std::uint32_t queries[Tile::kDim / 16][4];
  load_query<T>(operands, item, query(lane_row), 0, queries);
  load_query<T>(operands, item, query(lane_row + 8), 1, queries);

  WarpSums<Block::kColumns> rows;
  WarpSums<Block::kColumns> split;
  for (int key = begin_key; key < end_key; key += Tile::kKeys) {
    wait_for_copies<Block::kStages - 2>();
    __syncthreads();  // This tile has arrived, and all warps have left the stage that is filled next.
    prefetch(key + kKeysAhead);

    const int next_key = key + Tile::kKeys;
    if (__any_sync(kWholeWarp, key <= positions[1])) {  // A warp with no rows only copies.
      float scores[Tile::kKeys / 8][4] = {};
      score_tile<T, Tile>(queries, stage_of(key), scores);
      if (next_key - 1 > positions[0]) mask_scores(scores, {positions[0] - key, positions[1] - key});
      exponentiate(scores, scale, split.normalizers).apply(split);
      add_values<T, Tile>(scores, stage_of(key) + Tile::kBytes, first_column, split);
    }
    if (next_key % kSplitKeys == 0 || next_key >= end_key) end_split(split, rows);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane_row + half * 8;
    if (row < item.end_packed_row) store_sums<T>(operands, item, query(row), half, first_column, rows);
  }
}

// The grid is (KV head, item).
template <typename T, typename Block>
__global__ void __launch_bounds__(Block::kThreads)
    attend_wide(const AttentionOperands operands, const AttentionItem* items, const std::int32_t* page_ids,
                float scale) {
  attend_item<T, Block>(operands, items[blockIdx.y], page_ids, scale);
}

// The grid is (KV head, lane).
template <typename T, typename Block>
__global__ void __launch_bounds__(Block::kThreads)
    attend_narrow(const AttentionOperands operands, const AttentionItem* items, const std::int32_t* page_ids,
                  float scale) {
  for (int index = blockIdx.y; items[index].end_key > 0;) {
    attend_item<T, Block>(operands, items[index], page_ids, scale);
    index = items[index].next;
    if (index == 0) break;
    __syncthreads();  // All warps have left the stages.
  }
}

constexpr int kMergeThreads = 256;

// The grid is (merge, the row's threads), and a thread takes two columns. A partial has been merged into
// empty sums once already, which changed no bit of it.
template <typename T>
__global__ void merge_partials(const AttentionOperands operands, const AttentionMerge* merges) {
  const AttentionMerge row = merges[blockIdx.x];
  const int index = (blockIdx.y * kMergeThreads + threadIdx.x) * 2;
  if (row.splits == 0 || index >= operands.shape.out_columns()) return;
  const int head = index / operands.shape.head_dim;
  const int column = index % operands.shape.head_dim;
  Normalizer normalizer;
  float sums[2] = {};
#pragma unroll 8
  for (int split = 0; split < row.splits; ++split) {
    const float* partial = partial_head(operands, row.first_partial + split * row.stride, head);
    const auto values = Pack<float, 2>::load(partial + column);
    const auto tail = Pack<float, 2>::load(partial + operands.shape.head_dim);
    const Merger merge(normalizer, {tail[0], tail[1]});
    sums[0] = merge(sums[0], values[0]);
    sums[1] = merge(sums[1], values[1]);
  }
  *reinterpret_cast<std::uint32_t*>(out_head<T>(operands, row.row, head) + column) =
      finish_pair<T>(sums[0], sums[1], 1 / normalizer.total);
}

template <typename Block, typename Kernel>
cudaError_t launch_items(Kernel kernel, const AttentionOperands& operands,
                         std::span<const AttentionItem> items, const std::int32_t* page_ids,
                         cudaStream_t stream) {
  const float scale = score_scale(operands.shape.head_dim);
  constexpr std::size_t kMaxGridHeight = 65535;
  cudaError_t status = cudaSuccess;
  for (std::size_t first = 0; first < items.size() && status == cudaSuccess; first += kMaxGridHeight) {
    const dim3 grid(operands.shape.kv_heads, std::min(items.size() - first, kMaxGridHeight));
    status = launch(kernel, {grid, Block::kThreads, stream, Block::kStages * Block::kStageBytes}, operands,
                    &items[first], page_ids, scale);
  }
  return status;
}

template <typename T, int kDim>
cudaError_t launch_both_kinds(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                              cudaStream_t stream) {
  using Wide = WideBlock<kDim>;
  using Narrow = NarrowBlock<kDim>;
  const std::int32_t* page_ids = plan.page_ids.data();
  const cudaError_t status = launch_items<Wide>(attend_wide<T, Wide>, operands, plan.wide, page_ids, stream);
  if (status != cudaSuccess) return status;
  return launch_items<Narrow>(attend_narrow<T, Narrow>, operands, plan.narrow, page_ids, stream);
}

template <typename T>
cudaError_t attend_items(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                         cudaStream_t stream) {
  if (operands.recipe == AttentionRecipe::kWgmma) return attend_items_by_wgmma(operands, plan, stream);
  const int head_dim = operands.shape.head_dim;
  if (head_dim <= 64) return launch_both_kinds<T, 64>(operands, plan, stream);
  if (head_dim <= 80) return launch_both_kinds<T, 80>(operands, plan, stream);
  if (head_dim <= 96) return launch_both_kinds<T, 96>(operands, plan, stream);
  if (head_dim <= 128) return launch_both_kinds<T, 128>(operands, plan, stream);
  return launch_both_kinds<T, kMaxHeadDim>(operands, plan, stream);
}

}  // namespace

cudaError_t attend(const AttentionOperands& operands, const DeviceAttentionPlan& plan, cudaStream_t stream) {
  return with_half_type(operands.type, [&]<typename T>(T) {
    cudaError_t status = launch_append<T>(operands, plan.places, stream);
    if (status == cudaSuccess) status = attend_items<T>(operands, plan, stream);
    if (status != cudaSuccess) return status;
    const dim3 grid(plan.merges.size(), ceil_div(operands.shape.out_columns() / 2, kMergeThreads));
    return launch(merge_partials<T>, {grid, kMergeThreads, stream}, operands, plan.merges.data());
  });
}

}  // namespace quire::cuda
