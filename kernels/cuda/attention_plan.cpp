#include "kernels/cuda/attention_plan.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

// Starting and ending an item takes about as long as reading a tile of keys.
constexpr int kItemCostKeys = 64;

int keys_of(const AttentionItem& item) { return item.end_key - item.begin_key; }

class Planner {
 public:
  Planner(const AttentionShape& shape, const AttentionResources& resources, int window, AttentionPlan& plan)
      : shape_(shape), resources_(resources), window_(window), splits_(window), plan_(&plan) {}

  // Longest first, each slice goes whole to the least loaded lane, if that stays near its fair share. The
  // others are spread, and their pieces level the lanes. So a batch that fills the GPU has no partials.
  void plan_narrow(std::span<const SequenceSlice> slices) {
    std::vector<SequenceSlice>& waiting = plan_->narrow_slices;
    waiting.clear();
    std::ranges::copy_if(slices, std::back_inserter(waiting),
                         [&](const SequenceSlice& slice) { return is_narrow(shape_, slice); });
    std::ranges::sort(waiting, std::greater(), [&](const SequenceSlice& slice) { return cost_of(slice); });

    const int lanes = waiting.empty() ? 0 : narrow_lanes(shape_, resources_);
    plan_->narrow.assign(lanes, {});
    plan_->lanes.clear();
    if (waiting.empty()) return;
    for (int lane = 0; lane < lanes; ++lane) plan_->lanes.push_back({.last_item = lane});

    std::int64_t total = 0;
    for (const SequenceSlice& slice : waiting) {
      total += std::int64_t{tiles_of(slice, kNarrowRows)} * cost_of(slice);
    }
    const std::int64_t limit = total * 9 / 8 / lanes;
    const auto deal = [&](const AttentionItem& item) { add_to_least_loaded_lane(item); };
    std::size_t too_long = 0;
    for (const SequenceSlice slice : waiting) {
      if (plan_->lanes.front().load + cost_of(slice) > limit) {
        waiting[too_long++] = slice;
      } else {
        cut(slice, kNarrowRows, false, deal);
      }
    }
    std::vector<AttentionItem>& pieces = plan_->narrow_pieces;
    pieces.clear();
    for (const SequenceSlice& slice : std::span(waiting).first(too_long)) {
      cut(slice, kNarrowRows, true, [&](const AttentionItem& item) { pieces.push_back(item); });
    }
    std::ranges::sort(pieces, std::greater(), keys_of);
    std::ranges::for_each(pieces, deal);
  }

  // A wide tile's partials are large beside its keys, so they are written only if half of the
  // multiprocessors would stand idle.
  void plan_wide(std::span<const SequenceSlice> slices) {
    const int tile_rows = wide_rows(shape_.head_dim);
    int blocks = 0;
    for (const SequenceSlice& slice : slices) {
      if (!is_narrow(shape_, slice)) blocks += tiles_of(slice, tile_rows) * shape_.kv_heads;
    }
    plan_->wide.clear();
    for (const SequenceSlice& slice : slices) {
      if (is_narrow(shape_, slice)) continue;
      cut(slice, tile_rows, 2 * blocks <= resources_.multiprocessors,
          [&](const AttentionItem& item) { plan_->wide.push_back(item); });
    }
    std::ranges::sort(plan_->wide, std::greater(), keys_of);
  }

 private:
  // How a slice is spread. Its partials are [piece][token].
  struct Spread {
    int piece_of(int split) const { return std::max(0, split - last_joined); }

    int first_partial = AttentionItem::kNoPartial;
    int last_joined = 0;  // The last split of its first piece. Each later split is a piece.
  };

  int begin_key(int position) const {
    return first_visible_key(position, window_) / kMaxTileKeys * kMaxTileKeys;
  }
  int first_split(int position) const { return splits_.index_of(begin_key(position)); }

  int cost_of(const SequenceSlice& slice) const {
    return slice.context() - begin_key(slice.first_position) + kItemCostKeys;
  }

  int tiles_of(const SequenceSlice& slice, int tile_rows) const {
    return ceil_div(slice.tokens * shape_.group(), tile_rows);
  }

  // Calls add(item) for each tile, or for each piece of each tile if the slice is to be spread and can be.
  void cut(const SequenceSlice& slice, int tile_rows, bool spreads, const auto& add) {
    const Spread spread = spreads ? take_partials(slice) : Spread{};
    const int packed_rows = slice.tokens * shape_.group();
    for (int begin = 0; begin < packed_rows; begin += tile_rows) {
      const int end = std::min(begin + tile_rows, packed_rows);
      int key = begin_key(slice.first_position + begin / shape_.group());
      const int end_key = slice.first_position + ceil_div(end, shape_.group());
      if (spread.first_partial == AttentionItem::kNoPartial) {
        add({slice, begin, end, key, end_key});
        continue;
      }
      for (int split = std::max(splits_.index_of(key), spread.last_joined); key < end_key; ++split) {
        const int first_key = std::exchange(key, std::min(splits_.first_key(split + 1), end_key));
        add({slice, begin, end, first_key, key,
             spread.first_partial + spread.piece_of(split) * slice.tokens});
      }
    }
  }

  // Also plans their merges. With too little room for every split, the first and shortest are joined.
  Spread take_partials(const SequenceSlice& slice) {
    const int last_split = splits_.index_of(slice.context() - 1);
    const int pieces = std::min(last_split + 1 - first_split(slice.first_position),
                                (resources_.partials - used_partials_) / slice.tokens);
    if (pieces < 2) return {};
    const Spread spread{used_partials_, last_split + 1 - pieces};
    used_partials_ += slice.tokens * pieces;
    for (int token = 0; token < slice.tokens; ++token) {
      const int position = slice.first_position + token;
      const int first = spread.piece_of(first_split(position));
      plan_->merges.push_back({slice.first_row + token,
                               spread.piece_of(splits_.index_of(position)) + 1 - first,
                               spread.first_partial + first * slice.tokens + token, slice.tokens});
    }
    return spread;
  }

  // The lanes are a heap. Among equals the first wins, so few items go to the blocks that start first.
  void add_to_least_loaded_lane(const AttentionItem& item) {
    const auto rank = [](const AttentionPlan::Lane& lane) { return std::pair(lane.load, lane.last_item); };
    std::vector<AttentionItem>& items = plan_->narrow;
    std::ranges::pop_heap(plan_->lanes, std::greater(), rank);
    AttentionPlan::Lane& lane = plan_->lanes.back();
    if (lane.load > 0) {
      lane.last_item = items[lane.last_item].next = static_cast<int>(items.size());
      items.emplace_back();
    }
    items[lane.last_item] = item;
    lane.load += keys_of(item) + kItemCostKeys;
    std::ranges::push_heap(plan_->lanes, std::greater(), rank);
  }

  AttentionShape shape_;
  AttentionResources resources_;
  int window_;
  Splits splits_;
  AttentionPlan* plan_;
  int used_partials_ = 0;
};

}  // namespace

int max_attention_items(const AttentionShape& shape, const AttentionResources& resources, int rows) {
  return (rows + resources.partials) * ceil_div(shape.group(), kNarrowRows) + narrow_lanes(shape, resources);
}

AttentionPlan reserve_plan(const AttentionShape& shape, const AttentionResources& resources, int rows) {
  AttentionPlan plan;
  plan.places.reserve(rows);
  plan.narrow.reserve(max_attention_items(shape, resources, rows));
  plan.wide.reserve(max_attention_items(shape, resources, rows));
  plan.merges.reserve(rows);
  plan.lanes.reserve(narrow_lanes(shape, resources));
  plan.narrow_slices.reserve(rows);
  plan.narrow_pieces.reserve(max_attention_items(shape, resources, rows));
  return plan;
}

void plan_attention(const AttentionShape& shape, const AttentionResources& resources, int window,
                    std::span<const SequenceSlice> slices, std::span<const std::int32_t> page_ids,
                    AttentionPlan& plan) {
  plan.places.clear();
  for (const SequenceSlice& slice : slices) {
    for (int position = slice.first_position; position < slice.context(); ++position) {
      plan.places.push_back({position, page_ids[slice.first_page + position / shape.page_tokens]});
    }
  }
  plan.merges.clear();
  Planner planner(shape, resources, window, plan);
  planner.plan_narrow(slices);
  planner.plan_wide(slices);
}

}  // namespace quire::cuda
