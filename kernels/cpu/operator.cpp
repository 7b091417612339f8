#include "kernels/cpu/operator.h"

#include <algorithm>
#include <span>

#include "kernels/cpu/operator_task.h"

namespace quire::cpu {
namespace {

// Fewer rows than this do not repay the repacking of a tile.
constexpr int kLeastPackedRows = 48;

// The workspace is each thread's scratch, and then the index of each sequence's first task.
std::size_t bytes_needed(const op::Heads& heads, int tokens, int sequences, int threads) {
  return threads * ScratchLayout(heads, tokens).floats * sizeof(float) + (sequences + 1) * sizeof(int);
}

// Cuts sequences into tasks as large as leave work for every thread. The cuts change no bits.
class Cutter {
 public:
  Cutter(const Call& call, int threads) : call_(call) {
    const int rows = call.tokens * call.heads.query;
    packed_rows_ = std::clamp(rows / (4 * threads), kLeastPackedRows, kMaxPackedRows);
    // Direct tasks of one sequence cost the same, so one for each thread is enough.
    direct_heads_ = ceil_div(call.heads.kv, std::min(threads, ceil_div(4 * threads, call.sequences)));
  }

  int count(int sequence) const {
    const int rows = rows_per_head(sequence);
    if (rows == 0) return 0;
    if (is_direct(sequence)) return ceil_div(call_.heads.kv, std::min(direct_heads_, kMaxDirectRows / rows));
    return call_.heads.kv * ceil_div(rows, packed_rows_);
  }

  OperatorTask task(int sequence, int index) const {
    const int rows = rows_per_head(sequence);
    if (is_direct(sequence)) {
      const auto [first, heads] = share(call_.heads.kv, count(sequence), index);
      return {.sequence = sequence, .first_kv_head = first, .kv_heads = heads, .rows_per_head = rows};
    }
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

  int rows_per_head(int sequence) const { return call_.tokens_of(sequence) * call_.heads.group(); }
  bool is_direct(int sequence) const { return reads_directly(call_.heads, call_.tokens_of(sequence)); }

  const Call& call_;
  int packed_rows_;
  int direct_heads_;
};

void attend(const Call& call, std::byte* workspace, ThreadPool& pool) {
  const std::size_t floats = ScratchLayout(call.heads, call.tokens).floats;
  auto* scratch = reinterpret_cast<float*>(workspace);
  const std::span first_tasks(reinterpret_cast<int*>(scratch + pool.threads() * floats), call.sequences + 1);
  const Cutter cutter(call, pool.threads());
  first_tasks[0] = 0;
  for (int i = 0; i < call.sequences; ++i) first_tasks[i + 1] = first_tasks[i] + cutter.count(i);

  pool.for_each(first_tasks.back(), [&](int task, int thread) {
    const auto sequence =
        static_cast<int>(std::ranges::upper_bound(first_tasks, task) - first_tasks.begin()) - 1;
    run_task(call, cutter.task(sequence, task - first_tasks[sequence]), scratch + thread * floats);
  });
}

op::Cache as_one_block(const op::HeadRows& rows) {
  return {.data = const_cast<void*>(rows.data),
          .slot_stride = rows.token_stride,
          .head_stride = rows.head_stride};
}

}  // namespace

std::size_t workspace_bytes(const op::Paged& paged, int threads) {
  return bytes_needed(paged.heads, paged.tokens, paged.tokens, threads);
}

std::size_t workspace_bytes(const op::Fused& fused, int threads) {
  return bytes_needed(fused.heads, fused.tokens, fused.sequences, threads);
}

std::size_t workspace_bytes(const op::Dense& dense, int threads) {
  return bytes_needed(dense.heads, dense.tokens, 1, threads);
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
  call.causal = false;
  attend(call, workspace, pool);
}

}  // namespace quire::cpu
