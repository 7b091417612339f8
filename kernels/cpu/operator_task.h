// The library's three operations as one kind of call, and the tasks that it is cut into.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/attention.h"
#include "kernels/cpu/key_tile.h"
#include "kernels/operator.h"

namespace quire::cpu {

// With many rows for each KV head, a task repacks one head's tile into strips, once for all its rows. With a
// few, that would cost more than the products, so it reads the cache in place, each token across its heads.
inline constexpr int kMaxPackedRows = 512;
inline constexpr int kMaxDirectRows = 64;
inline constexpr int kMaxDirectRowsPerHead = 8;

// A paged call, with what the others add. A dense one is a single sequence in a single block.
struct Call : op::Paged {
  int sequences = 0;
  const std::int32_t* query_starts = nullptr;  // Null if each token is a sequence.
  bool dense = false;  // Not causal, and held to a tolerance for which its scores are summed in runs.
  int window = 0;
  const float* rope = nullptr;
  std::int64_t rope_stride = 0;
  int rotary_size = 0;

  int first_token(int sequence) const { return query_starts ? query_starts[sequence] : sequence; }
  int tokens_of(int sequence) const { return first_token(sequence + 1) - first_token(sequence); }
  int context_of(int sequence) const {
    return is_active(first_token(sequence)) ? pages.context_lens[sequence] : 0;
  }

  // The two ways round differently, so the choice must follow from the sequence alone.
  bool reads_directly(int sequence) const {
    return !dense && tokens_of(sequence) * heads.group() <= kMaxDirectRowsPerHead &&
           heads.size % kStripColumns == 0;
  }

  // The first tile that any row of a sequence sees.
  int first_tile(int sequence) const {
    return first_visible_key(context_of(sequence) - tokens_of(sequence), window) / kKeyTile;
  }
};

// The same rows of several KV heads of one sequence. Row r of a KV head is head r % group of its group, for
// token r / group of the sequence.
struct OperatorTask {
  int sequence = 0;
  int first_kv_head = 0;
  int kv_heads = 1;
  int first_row = 0;
  int rows_per_head = 0;

  // If the rows are split by key tile: this task's one tile, and where it leaves their partials.
  int tile = 0;
  float* partials = nullptr;

  constexpr int rows() const { return kv_heads * rows_per_head; }
};

// Where each array lies in one thread's part of the workspace, in floats.
struct ScratchLayout {
  std::size_t queries = 0;
  std::size_t running = 0;
  std::size_t later = 0;
  std::size_t scores = 0;
  std::size_t page = 0;
  std::size_t floats = 0;

  constexpr ScratchLayout(const op::Heads& heads, int tokens) {
    const std::size_t rows = std::min(kMaxPackedRows, tokens * heads.query);
    running = queries + rows * row_stride(heads.size);
    later = running + rows * partial_stride(heads.size);
    scores = later + std::size_t{kMaxDirectRows} * partial_stride(heads.size);
    page = scores + std::size_t{kMaxDirectRows} * kScoreStride;
    floats = page + std::size_t{2} * kKeyTile * padded_head(heads.size);
  }
};

// Rotates and stores the keys and values of one token.
void append_token(const op::Fused& fused, int token);

void run_task(const Call& call, const OperatorTask& task, float* scratch);

// Merges the partials [tile][row] that `tiles` tasks left for all rows of a sequence, and writes its output.
void finish_split(const Call& call, int sequence, int tiles, float* partials);

}  // namespace quire::cpu
