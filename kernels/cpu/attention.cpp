#include "kernels/cpu/attention.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/kv_cache-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

static_assert(kMaxHeadDim <= std::numeric_limits<std::int32_t>::max() / (32767 * 127),
              "a score's sum over int16 and int8 codes must not overflow");

int position_of(const AttentionShape& shape, const AttentionTask& task, int row) {
  return task.slice.first_position + (task.first_row + row) / shape.group();
}

int query_head_of(const AttentionShape& shape, const AttentionTask& task, int row) {
  return task.kv_head * shape.group() + (task.first_row + row) % shape.group();
}

// Where a task's row is in qkv or in out.
float* head_of(const AttentionShape& shape, const AttentionTask& task, int row, const Rows& rows) {
  return rows[task.slice.first_row + (task.first_row + row) / shape.group()] +
         query_head_of(shape, task, row) * shape.head_dim;
}

KeyTile key_tile(const Attention& attention, const AttentionTask& task, int tile) {
  const int first_page = tile * kKeyTile / attention.shape.page_tokens;
  return {attention.layout(), task.slice.context() - tile * kKeyTile,
          [&](int page) HWY_ATTR { return head_page(attention, task, first_page + page); }};
}

void load_queries(const Attention& attention, const AttentionTask& task, const Rows& queries) {
  const int dim = attention.shape.head_dim;
  const auto scale = static_cast<float>(std::numbers::log2e / std::sqrt(dim));
  for (int row = 0; row < task.rows; ++row) {
    prefetch(head_of(attention.shape, task, std::min(row + 6, task.rows - 1), attention.qkv), dim);
    prefetch(head_of(attention.shape, task, row, attention.out), dim);
    load_head(head_of(attention.shape, task, row, attention.qkv), dim, scale, queries[row]);
    rotate(queries[row], angles_at(attention, position_of(attention.shape, task, row)), dim);
    encode_query(attention.layout(), queries[row], queries.stride);
  }
}

// Takes a task's rows through its key tiles, and leaves their merged partials in `running`.
void scan_tiles(const Attention& attention, const AttentionTask& task, const AttentionTask& next_task,
                int window, const Rows& running) {
  alignas(64) float query_memory[kQueryRows * row_stride(kMaxHeadDim)];
  alignas(64) float later_memory[kTileRows * partial_stride(kMaxHeadDim)];
  alignas(64) float scores[kTileRows * kScoreStride];
  const Rows queries{query_memory, task.rows, row_stride(attention.shape.head_dim)};
  const Rows later{later_memory, kTileRows, running.stride};
  load_queries(attention, task, queries);

  KeyRange visible[kQueryRows];
  for (int row = 0; row < task.rows; ++row) {
    const int position = position_of(attention.shape, task, row);
    const int origin = task.first_tile * kKeyTile;
    visible[row] = {first_visible_key(position, window) - origin, position + 1 - origin};
  }

  const int step = pass_rows(task.rows);
  const int end_tile = task.first_tile + task.tiles;
  KeyTile tile = key_tile(attention, task, task.first_tile);
  for (int index = task.first_tile; index < end_tile; ++index) {
    const int first_token = index * kKeyTile - task.slice.first_position;
    if (task.appends) {
      append_tokens(attention, task, std::max(first_token, 0),
                    std::min(first_token + kKeyTile, task.slice.tokens));
    }
    const KeyTile next = index + 1 < end_tile ? key_tile(attention, task, index + 1)
                                              : key_tile(attention, next_task, next_task.first_tile);
    Lookahead lookahead(tile, next);
    for (int row = 0; row < task.rows; row += step) {
      const int rows = std::min(step, task.rows - row);
      const int keys = std::clamp(visible[row + rows - 1].end, 0, kKeyTile);
      const Rows partials = index == task.first_tile ? running.slice(row, rows) : later.slice(0, rows);
      score_keys(tile, queries.slice(row, rows), keys, lookahead, scores);
      for (int i = 0; attention.alibi_slopes && i < rows; ++i) {
        add_alibi(attention.alibi_slopes[query_head_of(attention.shape, task, row + i)],
                  1 - visible[row + i].end, keys, scores + i * kScoreStride);
      }
      softmax(scores, visible + row, keys, partials);
      weigh_values(tile, scores, keys, lookahead, partials);
      if (index > task.first_tile) merge(partials, running.slice(row, rows));
    }
    for (int row = 0; row < task.rows; ++row) {
      visible[row] = {visible[row].first - kKeyTile, visible[row].end - kKeyTile};
    }
    tile = next;
  }
}

// A sink joins a row's sum of weights once all tiles are merged. If its weight overflows, the output is zero,
// as it should be.
void add_sinks(const Attention& attention, const AttentionTask& task, const Rows& partials) {
  for (int row = 0; row < task.rows; ++row) {
    float* const statistics = partials[row] + padded_head(attention.shape.head_dim);
    const float sink = attention.sinks[query_head_of(attention.shape, task, row)];
    statistics[1] += std::exp2(sink * std::numbers::log2e_v<float> - statistics[0]);
  }
}

void write_output(const Attention& attention, const AttentionTask& task, const Rows& partials) {
  if (attention.sinks) add_sinks(attention, task, partials);
  normalize(partials);
  for (int row = 0; row < task.rows; ++row) {
    store_head(partials[row], attention.shape.head_dim, head_of(attention.shape, task, row, attention.out));
  }
}

// Appends the tokens whose first query row is among the task's.
void append_task(const Attention& attention, const AttentionTask& task) {
  const int group = attention.shape.group();
  append_tokens(attention, task, ceil_div(task.first_row, group),
                ceil_div(task.first_row + task.rows, group));
}

void attend_task(const Attention& attention, AttentionPlan& plan, int index) {
  const AttentionTask& task = plan.tasks[index];
  const AttentionTask& next_task = plan.tasks[(index + 1) % plan.tasks.size()];
  const int stride = partial_stride(attention.shape.head_dim);
  if (task.split_tiles == 0) {
    alignas(64) float memory[kQueryRows * partial_stride(kMaxHeadDim)];
    const Rows running{memory, task.rows, stride};
    scan_tiles(attention, task, next_task, plan.window, running);
    return write_output(attention, task, running);
  }

  const auto partials_of = [&](int tile) {
    return Rows{plan.partials.data(), 0, stride}.slice(task.first_partial + tile * task.rows, task.rows);
  };
  scan_tiles(attention, task, next_task, plan.window, partials_of(task.place));
  const std::atomic_ref<int> finished(plan.finished_tiles[index - task.place]);
  if (finished.fetch_add(1, std::memory_order_acq_rel) + 1 < task.split_tiles) return;
  finished.store(0, std::memory_order_relaxed);
  for (int tile = 1; tile < task.split_tiles; ++tile) merge(partials_of(tile), partials_of(0));
  write_output(attention, task, partials_of(0));
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(append_task);
HWY_EXPORT(attend_task);

void append_keys(const Attention& attention, const AttentionPlan& plan, int task) {
  HWY_DYNAMIC_DISPATCH(append_task)(attention, plan.appends[task]);
}

void attend(const Attention& attention, AttentionPlan& plan, int task) {
  HWY_DYNAMIC_DISPATCH(attend_task)(attention, plan, task);
}

}  // namespace quire::cpu
#endif
