#include "kernels/cpu/operator.h"

#include <algorithm>
#include <span>

#include "kernels/cpu/operator_task.h"

namespace quire::cpu {
namespace {

// Fewer rows than this do not repay the repacking of a tile.
constexpr int kLeastPackedRows = 48;

// The most that the partials of split sequences take: enough for 200,000 tokens of Llama-2-7B's heads.
constexpr std::int64_t kMaxSplitFloats = 4 << 20;

// Sequences balance by themselves where each thread has this many.
constexpr int kTasksPerThread = 4;

// The room for the partials of sequences that are split by tile. Like all of the workspace it never shrinks
// as a call grows, so that one sized for the largest call serves the others.
std::int64_t split_floats(const op::Heads& heads, int tokens, int sequences, int max_context, int threads) {
  if (threads == 1) return 0;
  const std::int64_t rows = heads.kv * std::min(tokens * heads.group(), kMaxDirectRowsPerHead);
  const std::int64_t each = ceil_div(max_context, kKeyTile) * rows * partial_stride(heads.size);
  return std::min(std::min(sequences, kTasksPerThread * threads) * each, kMaxSplitFloats);
}

// The workspace is each thread's scratch, the split_floats, and the index of each sequence's first task.
std::size_t bytes_needed(const op::Heads& heads, int tokens, int sequences, int max_context, int threads) {
  const std::size_t floats = threads * ScratchLayout(heads, tokens).floats +
                             split_floats(heads, tokens, sequences, max_context, threads);
  return floats * sizeof(float) + (sequences + 1) * sizeof(int);
}

// Cuts sequences into tasks as large as leave work for every thread. The cuts change no bits.
class Cutter {
 public:
  Cutter(const Call& call, int threads, std::span<float> partials)
      : call_(call),
        packed_rows_(std::clamp(call.tokens * call.heads.query / (kTasksPerThread * threads),
                                kLeastPackedRows, kMaxPackedRows)),
        direct_parts_(std::min(threads, ceil_div(kTasksPerThread * threads, call.sequences))),
        split_floats_(partials.size() / call.sequences / kStripColumns * kStripColumns),
        partials_(partials.data()) {}

  bool may_split() const { return direct_parts_ > 1; }
  float* partials_of(int sequence) const { return partials_ + sequence * split_floats_; }

  // The tiles of a sequence that is cut by tile, and otherwise 1. Memory serves whole tokens a quarter faster
  // than some heads of each, so this cut comes first, wherever two tiles' keys can be shared out.
  int split_tiles(int sequence) const {
    if (!may_split() || rows_per_head(sequence) == 0 || !call_.reads_directly(sequence)) return 1;
    const int keys = call_.context_of(sequence) - call_.first_tile(sequence) * kKeyTile;
    const int tiles = ceil_div(keys, kKeyTile);
    return keys >= 2 * kKeyTile && tiles * tile_floats(sequence) <= split_floats_ ? tiles : 1;
  }

  int count(int sequence) const {
    const int rows = rows_per_head(sequence);
    if (rows == 0) return 0;
    if (call_.reads_directly(sequence)) return split_tiles(sequence) * head_parts(sequence);
    return call_.heads.kv * ceil_div(rows, packed_rows_);
  }

  OperatorTask task(int sequence, int index) const {
    if (call_.reads_directly(sequence)) return direct_task(sequence, index);
    const int rows = rows_per_head(sequence);
    // Later rows see more keys. They go first, so that the last tasks are short.
    const int parts = ceil_div(rows, packed_rows_);
    const auto [first, size] = share(rows, parts, parts - 1 - index % parts);
    return {.sequence = sequence, .first_kv_head = index / parts, .first_row = first, .rows_per_head = size};
  }

 private:
  // The start and the size of one of `parts` even shares.
  static std::pair<int, int> share(std::int64_t total, int parts, int index) {
    const auto first = static_cast<int>(total * index / parts);
    return {first, static_cast<int>(total * (index + 1) / parts) - first};
  }

  int head_parts(int sequence) const {
    const int heads = ceil_div(call_.heads.kv, ceil_div(direct_parts_, split_tiles(sequence)));
    return ceil_div(call_.heads.kv, std::min(heads, kMaxDirectRows / rows_per_head(sequence)));
  }

  OperatorTask direct_task(int sequence, int index) const {
    const int parts = head_parts(sequence);
    const auto [first, heads] = share(call_.heads.kv, parts, index % parts);
    OperatorTask task{.sequence = sequence,
                      .first_kv_head = first,
                      .kv_heads = heads,
                      .rows_per_head = rows_per_head(sequence)};
    if (split_tiles(sequence) > 1) {
      task.tile = call_.first_tile(sequence) + index / parts;
      task.partials = partials_of(sequence) + index / parts * tile_floats(sequence) +
                      first * task.rows_per_head * partial_stride(call_.heads.size);
    }
    return task;
  }

  std::int64_t tile_floats(int sequence) const {
    return call_.heads.kv * rows_per_head(sequence) * partial_stride(call_.heads.size);
  }

  int rows_per_head(int sequence) const { return call_.tokens_of(sequence) * call_.heads.group(); }

  const Call& call_;
  const int packed_rows_;
  const int direct_parts_;           // A sequence's direct tasks cost the same, so one a thread is enough.
  const std::int64_t split_floats_;  // For each sequence.
  float* const partials_;
};

void attend(const Call& call, std::byte* workspace, ThreadPool& pool) {
  const std::size_t floats = ScratchLayout(call.heads, call.tokens).floats;
  auto* scratch = reinterpret_cast<float*>(workspace);
  const std::span partials(
      scratch + pool.threads() * floats,
      split_floats(call.heads, call.tokens, call.sequences, call.pages.max_context, pool.threads()));
  const std::span first_tasks(reinterpret_cast<int*>(partials.data() + partials.size()), call.sequences + 1);
  const Cutter cutter(call, pool.threads(), partials);
  first_tasks[0] = 0;
  for (int i = 0; i < call.sequences; ++i) first_tasks[i + 1] = first_tasks[i] + cutter.count(i);

  pool.for_each(first_tasks.back(), [&](int task, int thread) {
    const auto sequence =
        static_cast<int>(std::ranges::upper_bound(first_tasks, task) - first_tasks.begin()) - 1;
    run_task(call, cutter.task(sequence, task - first_tasks[sequence]), scratch + thread * floats);
  });
  if (!cutter.may_split()) return;
  pool.for_each(call.sequences, [&](int sequence, int) {
    const int tiles = cutter.split_tiles(sequence);
    if (tiles > 1) finish_split(call, sequence, tiles, cutter.partials_of(sequence));
  });
}

op::Cache as_one_block(const op::HeadRows& rows) {
  return {.data = const_cast<void*>(rows.data),
          .slot_stride = rows.token_stride,
          .head_stride = rows.head_stride};
}

}  // namespace

std::size_t workspace_bytes(const op::Paged& paged, int threads) {
  return bytes_needed(paged.heads, paged.tokens, paged.tokens, paged.pages.max_context, threads);
}

std::size_t workspace_bytes(const op::Fused& fused, int threads) {
  return bytes_needed(fused.heads, fused.tokens, fused.sequences, fused.pages.max_context, threads);
}

std::size_t workspace_bytes(const op::Dense& dense, int threads) {
  return bytes_needed(dense.heads, dense.tokens, 1, 0, threads);
}

void run(const op::Paged& paged, std::byte* workspace, ThreadPool& pool) {
  attend({paged, paged.tokens}, workspace, pool);
}

void run(const op::Fused& fused, std::byte* workspace, ThreadPool& pool) {
  pool.for_each(fused.tokens, [&](int token, int) { append_token(fused, token); });
  Call call{{.tokens = fused.tokens,
             .heads = fused.heads,
             .type = fused.type,
             .scale = fused.scale,
             .query = fused.query,
             .pages = fused.pages,
             .out = fused.out},
            fused.sequences,
            fused.query_starts};
  call.window = fused.window;
  call.rope = fused.rope;
  call.rope_stride = fused.rope_stride;
  call.rotary_size = fused.rotary_size;
  attend(call, workspace, pool);
}

void run(const op::Dense& dense, std::byte* workspace, ThreadPool& pool) {
  const std::int32_t starts[] = {0, dense.tokens};
  const op::Pages pages{.keys = as_one_block(dense.key),
                        .values = as_one_block(dense.value),
                        .block_size = dense.tokens,
                        .tables = &starts[0],
                        .context_lens = &starts[1]};
  Call call{{.tokens = dense.tokens,
             .heads = dense.heads,
             .scale = dense.scale,
             .query = dense.query,
             .pages = pages,
             .out = dense.out},
            1,
            starts};
  call.dense = true;
  attend(call, workspace, pool);
}

}  // namespace quire::cpu
