#include "kernels/cpu/operator_task.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/operator_task.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/row_cache-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;

const std::byte* element_at(ElementType type, const void* data, std::int64_t offset) {
  return static_cast<const std::byte*>(data) + offset * bytes_of(type);
}

std::byte* element_at(ElementType type, void* data, std::int64_t offset) {
  return static_cast<std::byte*>(data) + offset * bytes_of(type);
}

HWY_NOINLINE void load_floats(ElementType type, const std::byte* from, int size, float scale, float* to) {
  with_element(type,
               [&]<typename T>(T) HWY_ATTR { load_head(reinterpret_cast<const T*>(from), size, scale, to); });
}

HWY_NOINLINE void store_floats(ElementType type, const float* from, int size, std::byte* to) {
  with_element(type, [&]<typename T>(T) HWY_ATTR { store_head(from, size, reinterpret_cast<T*>(to)); });
}

// Where a task's rows are in the call. They are counted across the task's KV heads.
class TaskRows {
 public:
  TaskRows(const Call& call, const OperatorTask& task)
      : call_(call), task_(task), first_token_(call.first_token(task.sequence)) {}

  void write_output(const Rows& partials) const {
    normalize(partials);
    for (int row = 0; row < task_.rows(); ++row) {
      prefetch(output_of(row_ahead(row)), head_bytes());
      store_floats(call_.type, partials[row], call_.heads.size, output_of(row));
    }
  }

 protected:
  int head_bytes() const { return call_.heads.size * bytes_of(call_.type); }
  int row_ahead(int row) const { return std::min(row + kRowsAhead, task_.rows() - 1); }
  int row_in_head(int row) const { return task_.first_row + row % task_.rows_per_head; }
  int token_of(int row) const { return first_token_ + row_in_head(row) / call_.heads.group(); }

  int head_of(int row) const {
    const int group = call_.heads.group();
    return (task_.first_kv_head + row / task_.rows_per_head) * group + row_in_head(row) % group;
  }

  const std::byte* query_of(int row) const {
    return element_at(call_.type, call_.query.data, call_.query.offset(token_of(row), head_of(row)));
  }

  std::byte* output_of(int row) const {
    const std::int64_t head = token_of(row) * call_.heads.query + head_of(row);
    return element_at(call_.type, call_.out, head * call_.heads.size);
  }

  const Call& call_;
  const OperatorTask task_;
  const int first_token_;
};

// Takes a task's rows through the key tiles that they see.
class Scan : TaskRows {
 public:
  Scan(const Call& call, const OperatorTask& task, float* scratch)
      : TaskRows(call, task),
        tokens_(call.tokens_of(task.sequence)),
        context_(call.context_of(task.sequence)) {
    const ScratchLayout layout(call.heads, call.tokens);
    queries_ = {scratch + layout.queries, task.rows(), row_stride(call.heads.size)};
    running_ = {task.partials ? task.partials : scratch + layout.running, task.rows(),
                partial_stride(call.heads.size)};
    later_ = {scratch + layout.later, kMaxDirectRows, running_.stride};
    scores_ = scratch + layout.scores;
    page_ = scratch + layout.page;
  }

  void run() {
    if (context_ == 0) {
      for (int row = 0; row < task_.rows(); ++row) std::memset(output_of(row), 0, head_bytes());
      return;
    }
    first_tile_ = task_.partials ? task_.tile : visible(0, 0).first / kKeyTile;
    const int end_tile =
        task_.partials ? first_tile_ + 1 : ceil_div(visible(task_.rows() - 1, 0).end, kKeyTile);
    const auto scan = [&]<typename T>(T) HWY_ATTR {
      load_queries(packed_layout<T>(call_.heads.size), !scales_scores<T>());
      for (int tile = first_tile_; tile < end_tile; ++tile) scan_tile<T>(tile);
    };
    call_.int8_cache ? scan(std::int8_t{}) : with_element(call_.type, scan);
    if (!task_.partials) write_output(running_);
  }

 private:
  int position_of(int row) const { return context_ - tokens_ + token_of(row) - first_token_; }

  KeyRange visible(int row, int tile) const {
    const int last = call_.dense ? context_ - 1 : position_of(row);
    return {first_visible_key(last, call_.window) - tile * kKeyTile, last + 1 - tile * kKeyTile};
  }

  // What any of the rows sees of a tile, or no keys at all.
  KeyRange visible_to_any(int first_row, int rows, int tile) const {
    const KeyRange range{std::max(visible(first_row, tile).first, 0),
                         std::min(visible(first_row + rows - 1, tile).end, kKeyTile)};
    return range.first < range.end ? range : KeyRange{};
  }

  // A query that the dot instruction takes would be rounded for its scale, so there its scores are scaled.
  template <typename T>
  bool scales_scores() const {
    return kUsesDot<T> && !call_.reads_directly(task_.sequence);
  }

  void load_queries(const PageLayout& packed, bool scaled) {
    for (int row = 0; row < task_.rows(); ++row) {
      prefetch(query_of(row_ahead(row)), head_bytes());
      load_floats(call_.type, query_of(row), call_.heads.size, scaled ? call_.scale * kLog2E : 1,
                  queries_[row]);
      rotate(queries_[row], call_.rope + position_of(row) * call_.rope_stride, call_.rotary_size);
      if (!call_.reads_directly(task_.sequence)) encode_query(packed, queries_[row], queries_.stride);
    }
  }

  template <typename T>
  void scan_tile(int tile) {
    const KeyRange range = visible_to_any(0, task_.rows(), tile);
    const TileRows<T> keys(call_, task_, false, tile * kKeyTile, range);
    const TileRows<T> values(call_, task_, true, tile * kKeyTile, range);
    if (!call_.reads_directly(task_.sequence)) {
      return scan_strips(pack_tile(keys, values, later_, page_), tile, scales_scores<T>());
    }

    const Rows partials = partials_for(0, task_.rows(), tile);
    score_directly(keys, task_, queries_, scores_);
    biased_softmax(0, tile, range.end, partials);
    weigh_directly(values, task_, scores_, partials);
    if (tile > first_tile_) merge(partials, running_);
  }

  void scan_strips(KeyTile strips, int tile, bool needs_scale) {
    strips.sums_in_runs = call_.dense;
    Lookahead none;
    for (int row = 0, step = pass_rows(task_.rows()); row < task_.rows(); row += step) {
      const int rows = std::min(step, task_.rows() - row);
      const int keys = visible_to_any(row, rows, tile).end;
      if (keys == 0 && tile > first_tile_) continue;
      const Rows partials = partials_for(row, rows, tile);
      score_keys(strips, queries_.slice(row, rows), keys, none, scores_);
      if (needs_scale) scale_scores(rows, keys);
      biased_softmax(row, tile, keys, partials);
      weigh_values(strips, scores_, keys, none, partials);
      if (tile > first_tile_) merge(partials, running_.slice(row, rows));
    }
  }

  void scale_scores(int rows, int keys) const {
    const Floats scale = splat(call_.scale * kLog2E);
    for (int row = 0; row < rows; ++row) {
      float* scores = scores_ + row * kScoreStride;
      for (int i = 0; i < keys; i += kLanes) store(hn::Mul(load(scores + i), scale), scores + i);
    }
  }

  Rows partials_for(int row, int rows, int tile) const {
    return tile == first_tile_ ? running_.slice(row, rows) : later_.slice(0, rows);
  }

  void biased_softmax(int first_row, int tile, int keys, const Rows& partials) {
    KeyRange ranges[kMaxDirectRows];
    for (int i = 0; i < partials.count; ++i) {
      ranges[i] = visible(first_row + i, tile);
      if (call_.alibi_slopes) {
        add_alibi(call_.alibi_slopes[head_of(first_row + i)], tile * kKeyTile - position_of(first_row + i),
                  keys, scores_ + i * kScoreStride);
      }
      if (call_.mask.data) add_mask(first_row + i, tile, keys, scores_ + i * kScoreStride);
    }
    softmax(scores_, ranges, keys, partials);
  }

  void add_mask(int row, int tile, int keys, float* scores) const {
    const op::Mask& mask = call_.mask;
    const std::int64_t offset = token_of(row) * mask.token_stride + head_of(row) * mask.head_stride;
    HWY_ALIGN float biases[kKeyTile];
    load_floats(mask.type, element_at(mask.type, mask.data, offset + tile * kKeyTile), keys, 1, biases);
    const Floats masked = splat(op::masked_from(mask.type));
    for (int i = 0; i < keys; i += kLanes) {
      const Floats bias = load(biases + i);
      const Floats sum = hn::MulAdd(hn::Min(bias, splat(op::kMaxBias)), splat(kLog2E), load(scores + i));
      store(hn::IfThenElse(hn::Le(bias, masked), splat(-kInfinity), sum), scores + i);
    }
  }

  const int tokens_;
  const int context_;
  int first_tile_ = 0;
  Rows queries_;
  Rows running_;
  Rows later_;
  float* scores_;
  float* page_;
};

void scan(const Call& call, const OperatorTask& task, float* scratch) { Scan(call, task, scratch).run(); }

void finish(const Call& call, int sequence, int tiles, float* partials) {
  const OperatorTask whole{.sequence = sequence,
                           .kv_heads = call.heads.kv,
                           .rows_per_head = call.tokens_of(sequence) * call.heads.group()};
  const Rows first{partials, whole.rows(), partial_stride(call.heads.size)};
  for (int tile = 1; tile < tiles; ++tile) merge(first.slice(tile * first.count, first.count), first);
  TaskRows(call, whole).write_output(first);
}

void append(const op::Fused& fused, int token) {
  const std::int32_t* end = std::upper_bound(fused.query_starts, fused.query_starts + fused.sequences, token);
  const auto sequence = static_cast<int>(end - fused.query_starts) - 1;
  const op::Pages& pages = fused.pages;
  const int position = pages.context_lens[sequence] - (*end - token);
  const int block = pages.table(sequence)[position / pages.block_size];
  const int slot = position % pages.block_size;
  const int size = fused.heads.size;
  HWY_ALIGN float key[op::kMaxHeadSize];
  for (int head = 0; head < fused.heads.kv; ++head) {
    const auto from = [&](const op::HeadRows& rows) {
      return element_at(fused.type, rows.data, rows.offset(token, head));
    };
    const auto to = [&](const op::Cache& cache) {
      return element_at(fused.type, cache.data, cache.offset(block, slot, head));
    };
    load_floats(fused.type, from(fused.key), size, 1, key);
    rotate(key, fused.rope + position * fused.rope_stride, fused.rotary_size);
    store_floats(fused.type, key, size, to(pages.keys));
    std::memmove(to(pages.values), from(fused.value), size * bytes_of(fused.type));
  }
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(append);
HWY_EXPORT(scan);
HWY_EXPORT(finish);

void append_token(const op::Fused& fused, int token) { HWY_DYNAMIC_DISPATCH(append)(fused, token); }

void run_task(const Call& call, const OperatorTask& task, float* scratch) {
  HWY_DYNAMIC_DISPATCH(scan)(call, task, scratch);
}

void finish_split(const Call& call, int sequence, int tiles, float* partials) {
  HWY_DYNAMIC_DISPATCH(finish)(call, sequence, tiles, partials);
}

}  // namespace quire::cpu
#endif
