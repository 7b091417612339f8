// The fused paged attention of kernels/attention.h, on the CPU, by the recipe of key_tile.h.
//
// Cache     [page][kv_head], each a PageLayout. Pages are page_stride apart, and what lies between them is
//           another layer's.
// Races     A slot is appended either by the one task that reads it, or in a loop before all that do.
// Bound by  KV bytes in decode, multiply-adds in prefill. Twin: reference::attend.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/attention.h"
#include "kernels/cpu/key_tile.h"

namespace quire::cpu {

// The rows that one task takes through a key tile while the tile is in the L2 cache.
inline constexpr int kQueryRows = 48;

// Query rows of one sequence that share a KV head, and the key tiles to take them through. Row r is head
// r % group of the group, for token r / group of the slice.
struct AttentionTask {
  SequenceSlice slice;
  int kv_head = 0;
  int first_row = 0;
  int rows = 0;
  int first_tile = 0;
  int tiles = 0;
  bool appends = false;  // Only if it has all the slice's rows, so that no other task reads the new slots.

  // Rows that are split have a task for each of their tiles, and the last one to finish merges them all.
  int split_tiles = 0;
  int place = 0;          // Among those tasks.
  int first_partial = 0;  // Of all those tasks, whose partials are [tile][row].
};

// Made once a step, for all layers with one window. A layer runs append_keys on all `appends`, then attend on
// all `tasks`. Decodes leave the first list empty, which saves a hand-off between threads.
struct AttentionPlan {
  int window = 0;
  std::vector<AttentionTask> appends;
  std::vector<AttentionTask> tasks;
  std::vector<float> partials;
  std::vector<int> finished_tiles;  // Of split rows, at the index of their first task. Zero between layers.

  void prepare(const AttentionShape& shape, std::span<const SequenceSlice> slices, int threads);
};

constexpr PageLayout page_layout(const AttentionShape& shape, ElementType type, CacheFormat format) {
  return {.type = type, .format = format, .head_size = shape.head_dim, .tokens = shape.page_tokens};
}

constexpr std::size_t layer_page_bytes(const AttentionShape& shape, ElementType type, CacheFormat format) {
  return 2 * page_layout(shape, type, format).half_bytes() * shape.kv_heads;
}

// One layer's operands.
struct Attention {
  AttentionShape shape;
  ElementType cache_type = ElementType::kFloat32;
  CacheFormat cache_format = CacheFormat::kPlain;
  std::byte* cache = nullptr;
  std::ptrdiff_t page_stride = 0;  // In bytes: whole cache lines, and at least layer_page_bytes().
  const std::int32_t* page_ids = nullptr;
  const float* rope = nullptr;
  Rows qkv;
  Rows out;
  const float* alibi_slopes = nullptr;
  const float* sinks = nullptr;

  constexpr PageLayout layout() const { return page_layout(shape, cache_type, cache_format); }
};

// The tasks of one list may run on any threads in any order. A thread should take a run of them, since
// each prefetches the next one's keys.
void append_keys(const Attention& attention, const AttentionPlan& plan, int task);
void attend(const Attention& attention, AttentionPlan& plan, int task);

}  // namespace quire::cpu
