// The library's plan. It has the engine's items and merges (attention_plan.h), but the lengths are on the
// device, so a kernel makes it, and each sequence has slots of its own in lists that the shapes alone size.
// Only this kernel reads the caller's lengths, and it checks every block id that a later one will read.
#pragma once

#include "kernels/cuda/operator_source.cuh"

namespace quire::cuda {

struct OperatorPlan {
  // A sequence is narrow if it has at most this many tokens. The rule is the engine's.
  constexpr int narrow_tokens() const { return std::clamp(kNarrowRows / group, 1, is_paged ? 1 : tokens); }
  constexpr int narrow_tiles() const { return ceil_div(group, kNarrowRows); }

  // Narrow items are [split][sequence][tile]. The first `lanes` splits each start a lane, which takes every
  // so many of them. A sequence with more splits than slots has one item for all its keys.
  constexpr std::int64_t split_items() const { return std::int64_t{sequences} * narrow_tiles(); }
  constexpr int partials_each() const { return splits > 1 ? splits * narrow_tokens() : 0; }
  constexpr int merge_slots() const { return splits > 1 ? sequences * narrow_tokens() : 0; }

  // A sequence's wide items end before this slot of the next one's. They are listed backwards, so that
  // its longest start first.
  constexpr int first_wide_slot(int sequence, int first_row) const {
    return first_row * group / wide_rows + sequence;
  }
  constexpr int wide_slots() const { return is_paged ? 0 : first_wide_slot(sequences, tokens); }

  bool is_paged = false;
  int tokens = 0;
  int sequences = 0;
  int group = 0;
  int wide_rows = 0;
  int splits = 1;
  int lanes = 1;
  AttentionItem* narrow = nullptr;
  AttentionItem* wide = nullptr;
  AttentionMerge* merges = nullptr;
  RowPlace* places = nullptr;
};

// Keys are split until there are this many narrow blocks, which is two rounds on an H100.
inline constexpr std::int64_t kWantedBlocks = 512;
inline constexpr std::int64_t kMaxPartialBytes = 64 << 20;
inline constexpr std::int64_t kMaxSplitItems = 1 << 15;

// Sizes a call's plan for items of `wide_rows` rows, and lays it out in the workspace, if there is one.
struct Workspace {
  template <typename Call>
  Workspace(const Call& call, int sequences, int wide_rows, std::byte* memory)
      : plan{std::is_same_v<Call, op::Paged>, call.tokens, sequences, call.heads.group(), wide_rows} {
    const std::int64_t floats = partial_floats({call.heads.query, call.heads.kv, call.heads.size});
    const std::int64_t blocks = plan.split_items() * call.heads.kv;
    if (blocks < kWantedBlocks) {
      const std::int64_t split_bytes = floats * sequences * plan.narrow_tokens() * 4;
      const std::int64_t splits =
          std::min({std::int64_t{Splits().count(call.pages.max_context)}, kMaxPartialBytes / split_bytes,
                    kMaxSplitItems / plan.split_items()});
      plan.splits = std::max(1, static_cast<int>(splits));
      plan.lanes = std::min(plan.splits, ceil_div(kWantedBlocks, static_cast<int>(blocks)));
    }
    const auto take = [&]<typename T>(T*& array, std::int64_t count) {
      if (memory != nullptr) array = reinterpret_cast<T*>(memory + bytes);
      bytes += (count * sizeof(T) + 15) / 16 * 16;
    };
    take(partials, floats * sequences * plan.partials_each());
    take(plan.narrow, plan.split_items() * plan.splits);
    take(plan.merges, plan.merge_slots());
    take(plan.places, plan.is_paged ? 0 : call.tokens);
    take(plan.wide, plan.wide_slots());
  }

  OperatorPlan plan;
  float* partials = nullptr;
  std::size_t bytes = 0;
};

inline constexpr int kPlanThreads = 128;

// All of a block's threads plan one sequence together.
class SequencePlanner {
 public:
  __device__ SequencePlanner(const OperatorSource& source, const OperatorPlan& plan, std::int32_t* status,
                             int sequence, int first_row, int tokens)
      : source_(source), plan_(plan), status_(status), slice_{first_row, tokens, 0, sequence} {}

  // If it is not `wanted`, nothing of the sequence is read.
  __device__ void run(bool wanted) {
    const bool runs = wanted && slice_.tokens > 0 && read_length() && has_good_ids();
    const bool is_narrow = slice_.tokens <= plan_.narrow_tokens();
    list_narrow(runs && is_narrow);
    if (!plan_.is_paged) {
      list_wide(runs && !is_narrow);
      list_places(runs);
    }
    if (!runs) zero_rows();
  }

  static __device__ void report(std::int32_t* status, op::Fault fault) {
    if (status != nullptr && threadIdx.x == 0) atomicOr(status, fault);
  }

 private:
  __device__ int sequence() const { return slice_.first_page; }
  __device__ int begin_key() const { return source_.first_visible(slice_.first_position); }

  __device__ bool read_length() {
    const int length = source_.pages.context_lens[sequence()];
    if (length < (plan_.is_paged ? 0 : slice_.tokens) || length > source_.pages.max_context) {
      report(status_, op::kBadContextLens);
      return false;
    }
    slice_.first_position = length - slice_.tokens;
    return length > 0;
  }

  __device__ bool has_good_ids() const {
    const op::Pages& pages = source_.pages;
    const int end = ceil_div(slice_.context(), pages.block_size);
    bool is_bad = false;
    for (int entry = begin_key() / pages.block_size + threadIdx.x; entry < end; entry += kPlanThreads) {
      const int id = pages.table(sequence())[entry];
      is_bad |= id < 0 || id >= pages.blocks;
    }
    is_bad = __syncthreads_or(is_bad) != 0;
    if (is_bad) report(status_, op::kBadBlockTables);
    return !is_bad;
  }

  __device__ AttentionItem tile(int index, int rows) const {
    const int begin = index * rows;
    const int end = min(begin + rows, slice_.tokens * plan_.group);
    if (begin >= end) return {};
    return {slice_, begin, end, source_.first_visible(slice_.first_position + begin / plan_.group),
            slice_.first_position + ceil_div(end, plan_.group)};
  }

  __device__ void list_narrow(bool runs) const {
    const int first_split = source_.splits.index_of(begin_key());
    const int needed = source_.splits.count(slice_.context()) - first_split;
    const int splits = runs && needed > 1 && needed <= plan_.splits ? needed : 0;
    const int first_partial = sequence() * plan_.partials_each();
    const int tiles = plan_.narrow_tiles();
    for (int index = threadIdx.x; index < max(splits, plan_.lanes) * tiles; index += kPlanThreads) {
      const int split = index / tiles;
      const int slot = split * plan_.split_items() + sequence() * tiles + index % tiles;
      AttentionItem item;
      if (runs && split < max(splits, 1)) item = tile(index % tiles, kNarrowRows);
      if (split < splits) {
        item.begin_key = max(item.begin_key, source_.splits.first_key(first_split + split));
        item.end_key = min(item.end_key, source_.splits.first_key(first_split + split + 1));
        item.first_partial = first_partial + split * slice_.tokens;
        if (split + plan_.lanes < splits) item.next = slot + plan_.lanes * plan_.split_items();
      }
      plan_.narrow[slot] = item;
    }
    if (const int token = threadIdx.x; plan_.splits > 1 && token < plan_.narrow_tokens()) {
      plan_.merges[sequence() * plan_.narrow_tokens() + token] = {
          slice_.first_row + token, token < slice_.tokens ? splits : 0, first_partial + token, slice_.tokens};
    }
  }

  __device__ void list_wide(bool runs) const {
    const int first = plan_.first_wide_slot(sequence(), slice_.first_row);
    const int end = plan_.first_wide_slot(sequence() + 1, slice_.first_row + slice_.tokens);
    for (int slot = first + threadIdx.x; slot < end; slot += kPlanThreads) {
      plan_.wide[plan_.wide_slots() - 1 - slot] =
          runs ? tile(slot - first, plan_.wide_rows) : AttentionItem{};
    }
  }

  __device__ void list_places(bool runs) const {
    for (int token = threadIdx.x; token < slice_.tokens; token += kPlanThreads) {
      const int position = slice_.first_position + token;
      plan_.places[slice_.first_row + token] = {
          position,
          runs ? source_.pages.table(sequence())[position / source_.pages.block_size] : RowPlace::kPadding};
    }
  }

  __device__ void zero_rows() const {
    const std::int64_t row_halves = source_.shape.out_columns() * bytes_of(source_.type) / 2;
    std::uint16_t* halves = static_cast<std::uint16_t*>(source_.out) + slice_.first_row * row_halves;
    for (std::int64_t i = threadIdx.x; i < slice_.tokens * row_halves; i += kPlanThreads) halves[i] = 0;
  }

  const OperatorSource& source_;
  const OperatorPlan& plan_;
  std::int32_t* status_;
  SequenceSlice slice_;
};

}  // namespace quire::cuda
