// The wide and the narrow kernel of the mma recipe, for the engine and for the library. The arithmetic is all
// in attention_recipe.cuh.
//
// A head runs in the next larger compiled size, padded with zeros in shared memory only. A warp takes 16
// query rows, since a split's sums fill its other registers, so shared memory's bandwidth bounds prefill.
//
// A Source is their operands (see attention_rows.cuh), and says where keys lie and what is done to scores:
//   scale                Of the scores, with log2(e). Positive.
//   splits               Those of its window.
//   page_table(), row()  As ItemKeys calls them.
//   first_visible()      The first key that the row at a position sees.
//   kBeginsAtAnyKey      If not, an item begins with a tile, whose hidden values are finite.
//   add_bias()           Called for each tile if has_bias().
//   kHasMask             If so, only narrow items have a bias, and add_bias() also scales the scores.
//   kScalesTokens        A coded cache has a scale for each token, and is as `cache_format` says. If not, it
//                        is int8 with a scale for each channel, and there are load_scaled_query() and
//                        dequantize().
#pragma once

#include <span>

#include "kernels/cuda/key_tiles.cuh"

namespace quire::cuda {

// A warp takes 16 rows and a share of the values' columns. Warps with the same rows each compute the
// scores: cutting the keys among them instead would change the order of the sums. But a query of over 256
// columns would fill half of the registers, so there each warp scores only its own columns.
template <int kDim, int kRows, int kColumnWarpCount>
struct BlockShape {
  using Tile = KeyTile<kDim>;
  static constexpr bool kIsNarrow = kRows == kNarrowRows;
  static constexpr int kColumnWarps = kColumnWarpCount;
  static constexpr int kColumns = kDim / kColumnWarps;
  static constexpr bool kSplitsScores = kDim > 256;
  static constexpr int kScoredColumns = kSplitsScores ? kColumns : kDim;
  static constexpr int kWarps = kRows / 16 * kColumnWarps;
  static constexpr int kThreads = kWarps * kWarpThreads;
  static_assert(kColumns % 16 == 0 && kSplitKeys % kMaxTileKeys == 0 && kMaxTileKeys % Tile::kKeys == 0);
  static_assert(!kSplitsScores || kColumns == 128, "prefill and decode must cut a score alike");

  // [warp][8 keys][lane]. They follow the tiles in shared memory.
  using PartialScores = Pack<float, 4>[Tile::kKeys / 8][kWarpThreads];
  static constexpr int kPartialScoreBytes = kSplitsScores ? kWarps * sizeof(PartialScores) : 0;
};

// Bound by memory, where zero columns cost nothing, so one kernel serves the head sizes that share a layout.
template <int kDim>
using NarrowBlock = BlockShape<KeyTile<kDim>::kChunks * 8, kNarrowRows, kDim % 64 == 0 ? 4 : 2>;

// A warp has registers for two sets of sums of at most 128 columns.
template <int kDim>
using WideBlock = BlockShape<kDim, wide_rows(kDim), ceil_div(kDim, 128)>;

template <typename T, typename Block, bool kCoded, typename Source>
using TilesOf =
    std::conditional_t<kCoded, WidenedTiles<T, Block, Source::kScalesTokens>, CopiedTiles<T, Block>>;

// Turns each warp's scores over its own columns into those over the whole head. The whole block calls it, and
// passes a barrier before it does so again.
template <typename Block, int kBlocks>
__device__ void add_partial_scores(typename Block::PartialScores* of_warp, int warp,
                                   float (&scores)[kBlocks][4]) {
  const int lane = threadIdx.x % kWarpThreads;
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    of_warp[warp][block][lane] = {scores[block][0], scores[block][1], scores[block][2], scores[block][3]};
  }
  __syncthreads();
  const int first_warp = warp - warp % Block::kColumnWarps;
#pragma unroll
  for (int part = 0; part < Block::kColumnWarps; ++part) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const Pack<float, 4> partial = of_warp[first_warp + part][block][lane];
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[block][i] = part == 0 ? partial[i] : scores[block][i] + partial[i];
    }
  }
}

// The block's KV head is blockIdx.x. `item` is read again where it is needed, as registers are short.
template <typename T, typename Block, bool kCoded, typename Source>
__device__ void attend_item(const Source& source, const AttentionItem& item) {
  using Tile = Block::Tile;
  using Tiles = TilesOf<T, Block, kCoded, Source>;
  constexpr bool kScalesTokens = kCoded && Source::kScalesTokens;
  constexpr bool kScalesChannels = kCoded && !Source::kScalesTokens;
  const int kv_head = blockIdx.x;
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const ItemKeys keys(source, item);
  const int first_key = Source::kBeginsAtAnyKey ? keys.begin & -Tile::kKeys : keys.begin;
  Tiles::start(keys, warp, first_key);

  const int first_column = warp % Block::kColumnWarps * Block::kColumns;
  const auto warp_row = [&] { return item.begin_packed_row + warp / Block::kColumnWarps * 16; };
  const auto lane_row = [&](int half) -> int {
    return warp_row() + half * 8 + threadIdx.x % kWarpThreads / 4;
  };
  const auto query = [&](int half) { return Query(source.shape, item, kv_head, lane_row(half)); };
  const int positions[2] = {query(0).position, warp_row() < item.end_packed_row ? query(1).position : -1};

  const int first_scored = Block::kSplitsScores ? first_column : 0;
  std::uint32_t queries[Block::kScoredColumns / 16][4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (kScalesChannels) {
      source.template load_scaled_query<T>(item, query(half), half, queries);
    } else {
      load_query<T>(source, item, query(half), half, queries, first_scored);
    }
  }

  WarpSums<Block::kColumns> rows;
  WarpSums<Block::kColumns> split;
  for (int key = first_key; key < keys.end; key += Tile::kKeys) {
    Tiles::receive(keys, warp, key);
    const int next_key = key + Tile::kKeys;
    // A warp with no rows only copies, unless there is a barrier to pass.
    if (Block::kSplitsScores || __any_sync(kWholeWarp, key <= positions[1])) {
      float scores[Tile::kKeys / 8][4] = {};
      float scale = kScalesChannels ? source.scale * kInt8Unit : source.scale;
      score_tile<T, Tile>(queries, Tiles::address(key) + first_scored * 2, scores);
      if constexpr (Block::kSplitsScores) {
        add_partial_scores<Block>(block_memory<typename Block::PartialScores>(Tiles::kSharedBytes), warp,
                                  scores);
      }
      if constexpr (kScalesTokens) scale_keys(scores, Tiles::factors(CachePart::kKeys));
      if constexpr (!Source::kHasMask) {
        if (source.has_bias()) source.add_bias(scores, {query(0), query(1)}, key);
      } else if (Block::kIsNarrow && source.has_bias()) {
        source.add_bias(scores, scale, item, {query(0), query(1)}, key);
        scale = 1;
      }
      mask_unseen(source, positions, key, scores);
      exponentiate(scores, scale, split.normalizers).apply(split);
      if constexpr (kScalesTokens) scale_keys(scores, Tiles::factors(CachePart::kValues));
      add_values<T, Tile>(scores, Tiles::address(key) + Tile::kBytes, first_column, split);
    }
    if (source.splits.is_edge(next_key) || next_key >= keys.end) {
      if constexpr (kScalesChannels) source.dequantize(split, kv_head, first_column);
      end_split(split, rows);
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (lane_row(half) >= item.end_packed_row) continue;
    store_sums<T>(source, item, query(half), half, first_column, rows);
  }
}

// The grid is (KV head, item).
template <typename T, typename Block, bool kCoded, typename Source>
__global__ void __launch_bounds__(Block::kThreads)
    attend_wide(const __grid_constant__ Source source, const AttentionItem* items) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (items[blockIdx.y].end_key > 0) attend_item<T, Block, kCoded>(source, items[blockIdx.y]);
}

// The grid is (KV head, lane). Left to itself, ptxas would spill in the larger kernels to fit a third block.
template <typename T, typename Block, bool kCoded, typename Source>
__global__ void __launch_bounds__(Block::kThreads, kCoded || Source::kHasMask ? 2 : 0)
    attend_narrow(const __grid_constant__ Source source, const AttentionItem* items) {
  let_next_kernel_start();
  if (leaves_at_once(load_ahead(&items[blockIdx.y].end_key) > 0)) return;
  wait_for_previous_kernel();
  for (int index = blockIdx.y; items[index].end_key > 0;) {
    attend_item<T, Block, kCoded>(source, items[index]);
    index = items[index].next;
    if (index == 0) break;
    __syncthreads();  // All warps have left the stages.
  }
}

// `items` are the wide ones, or the first of each lane. Only lanes of one item may outnumber a grid's height.
template <typename T, typename Block, bool kCoded, typename Source>
cudaError_t launch_items(const Source& source, std::span<const AttentionItem> items, Queue queue) {
  constexpr std::size_t kMaxGridHeight = 65535;
  constexpr int kSharedBytes = TilesOf<T, Block, kCoded, Source>::kSharedBytes + Block::kPartialScoreBytes;
  static_assert(kSharedBytes <= 99 << 10, "the most that sm86 gives a block");
  const auto kernel = [] {
    if constexpr (Block::kIsNarrow) {
      return attend_narrow<T, Block, kCoded, Source>;
    } else {
      return attend_wide<T, Block, kCoded, Source>;
    }
  }();
  cudaError_t status = cudaSuccess;
  for (std::size_t first = 0; first < items.size() && status == cudaSuccess; first += kMaxGridHeight) {
    const dim3 grid(source.shape.kv_heads, std::min(items.size() - first, kMaxGridHeight));
    status = launch(kernel, {grid, Block::kThreads, queue, kSharedBytes}, source, &items[first]);
  }
  return status;
}

}  // namespace quire::cuda
