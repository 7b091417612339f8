// Divides a step's attention among blocks. It runs on the host, once for all layers of one window size.
//
// A plan decides only who computes what: every plan gives the same bits (see attention_recipe.cuh).
// The query heads that share a KV head are packed into rows, so that one read of K and V serves them all:
// packed row r of a slice is head r % group of its token r / group.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/attention.h"
#include "kernels/cuda/attention_splits.h"

namespace quire::cuda {

// With a window, an item begins at a multiple of this, which every tile of keys divides.
inline constexpr int kMaxTileKeys = 128;

// The packed rows of a block. Narrow tiles are bound by reading the cache, wide ones by the tensor cores.
inline constexpr int kNarrowRows = 16;
constexpr int wide_rows(int head_dim) {
  if (head_dim <= 128) return 128;
  return head_dim <= 256 ? 64 : 32;
}

constexpr bool is_narrow(const AttentionShape& shape, const SequenceSlice& slice) {
  return slice.tokens == 1 || slice.tokens * shape.group() <= kNarrowRows;
}

// Where a row of the step is rotated to and stored.
struct RowPlace {
  static constexpr std::int32_t kPadding = -1;  // As a page: the row only fills a graph, and is not stored.

  std::int32_t position = 0;
  std::int32_t page = kPadding;
};

// A piece of work for each KV head: a tile of packed rows, against all the keys that they see or
// against one piece of them. A piece is a split, or all splits up to one: as they are merged in order, the
// first may be merged early. An item with no keys is padding.
struct AttentionItem {
  static constexpr std::int32_t kNoPartial = -1;

  SequenceSlice slice;
  std::int32_t begin_packed_row = 0;
  std::int32_t end_packed_row = 0;
  std::int32_t begin_key = 0;
  std::int32_t end_key = 0;
  std::int32_t first_partial = kNoPartial;  // With a piece, token t of the slice fills this partial + t.
  std::int32_t next = 0;                    // The narrow item that follows in the same lane. 0 ends the lane.
};

// A row whose pieces went to different blocks. The s-th that it sees is in partial first_partial + s *
// stride. A merge of no pieces is padding.
struct AttentionMerge {
  std::int32_t row = 0;
  std::int32_t pieces = 0;
  std::int32_t first_partial = 0;
  std::int32_t stride = 0;
};

// Narrow items are dealt to a fixed number of lanes, each of which is one block for each KV head. So the
// narrow launch has one grid for every batch, and finds its work in device memory, as a graph requires.
struct AttentionPlan {
  std::vector<RowPlace> places;
  std::vector<AttentionItem> narrow;  // None, or item i starts lane i and the rest are reached by `next`.
  std::vector<AttentionItem> wide;    // One block each. Longest first, which is the order they start in.
  std::vector<AttentionMerge> merges;

  // The planner's working memory.
  struct Lane {
    std::int64_t load = 0;
    int last_item = 0;
  };
  std::vector<Lane> lanes;
  std::vector<SequenceSlice> narrow_slices;
  std::vector<AttentionItem> narrow_pieces;
};

struct AttentionResources {
  int partials = 0;  // The room in the scratch memory. As it runs out, a block takes more of a row's keys.
  int multiprocessors = 0;
};

// A partial is one token's sums over one piece: [query_heads][head_dim values, largest score, total].
constexpr int partial_floats(const AttentionShape& shape) { return shape.query_heads * (shape.head_dim + 2); }

// Where shared memory allows, as on sm90, two narrow blocks share a multiprocessor and cover each other's
// gaps between items.
constexpr int narrow_lanes(const AttentionShape& shape, const AttentionResources& resources) {
  return std::max(1, 2 * resources.multiprocessors / shape.kv_heads);
}

// No plan for `rows` rows has more items than this, narrow and wide together.
int max_attention_items(const AttentionShape& shape, const AttentionResources& resources, int rows);

// A plan with room for any step of up to `rows` rows.
AttentionPlan reserve_plan(const AttentionShape& shape, const AttentionResources& resources, int rows);

// Overwrites `plan`, and keeps its memory.
void plan_attention(const AttentionShape& shape, const AttentionResources& resources, int window,
                    std::span<const SequenceSlice> slices, std::span<const std::int32_t> page_ids,
                    AttentionPlan& plan);

}  // namespace quire::cuda
