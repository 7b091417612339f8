#include <algorithm>
#include <utility>

#include "kernels/cpu/attention.h"

namespace quire::cpu {
namespace {

// Replaces each task of several tiles with one for each tile, in place and so from the back.
void split_by_tile(const AttentionShape& shape, int total_tiles, AttentionPlan& plan) {
  const int whole_tasks = static_cast<int>(plan.tasks.size());
  plan.tasks.resize(total_tiles);
  plan.finished_tiles.assign(total_tiles, 0);
  int partials = 0;
  for (int whole = whole_tasks - 1, index = total_tiles; whole >= 0; --whole) {
    AttentionTask task = plan.tasks[whole];
    const int tiles = std::exchange(task.tiles, 1);
    if (tiles > 1) {
      task.split_tiles = tiles;
      task.first_partial = std::exchange(partials, partials + tiles * task.rows);
    }
    task.first_tile += tiles - 1;
    for (task.place = tiles - 1; task.place >= 0; --task.place, --task.first_tile) plan.tasks[--index] = task;
  }
  const std::size_t floats = static_cast<std::size_t>(partials) * partial_stride(shape.head_dim);
  plan.partials.resize(std::max(plan.partials.size(), floats));
}

struct Work {
  int tiles = 0;
  int most_tiles = 0;  // Of one task.
  int most_rows = 0;
};

// Fills the plan with tasks that have all their tiles, and up to `task_rows` rows.
Work list_tasks(const AttentionShape& shape, std::span<const SequenceSlice> slices, int task_rows,
                AttentionPlan& plan) {
  plan.appends.clear();
  plan.tasks.clear();
  Work work;
  // Head by head, so that sequences with a shared prefix find its keys still in the cache.
  for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
    for (const SequenceSlice& slice : slices) {
      const int slice_rows = slice.tokens * shape.group();
      for (int row = 0; row < slice_rows; row += task_rows) {
        const int rows = std::min(task_rows, slice_rows - row);
        const int first_tile =
            first_visible_key(slice.first_position + row / shape.group(), plan.window) / kKeyTile;
        const int tiles =
            (slice.first_position + (row + rows - 1) / shape.group()) / kKeyTile + 1 - first_tile;
        plan.tasks.push_back({.slice = slice,
                              .kv_head = kv_head,
                              .first_row = row,
                              .rows = rows,
                              .first_tile = first_tile,
                              .tiles = tiles,
                              .appends = !shape.reuses_kv && rows == slice_rows});
        if (!shape.reuses_kv && rows < slice_rows) plan.appends.push_back(plan.tasks.back());
        work = {work.tiles + tiles, std::max(work.most_tiles, tiles), std::max(work.most_rows, rows)};
      }
    }
  }
  return work;
}

}  // namespace

void AttentionPlan::prepare(const AttentionShape& shape, std::span<const SequenceSlice> slices, int threads) {
  // Fewer rows than this would mostly wait for the keys, which each further task reads again.
  constexpr int kLeastRows = 4;
  Work work = list_tasks(shape, slices, kQueryRows, *this);
  while (work.tiles < 3 * threads && work.tiles % threads != 0 && work.most_rows >= 2 * kLeastRows) {
    work = list_tasks(shape, slices, ceil_div(work.most_rows, 2), *this);
  }
  // Whole tasks balance well enough if the longest is a small part of one thread's share.
  if (threads > 1 && work.most_tiles * 4 * threads > work.tiles) split_by_tile(shape, work.tiles, *this);
}

}  // namespace quire::cpu
