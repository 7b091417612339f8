// What the attention library's front (src/attention) gives its kernels (cpu/operator.h, cuda/operator.h).
//
// The front has checked every shape, type and limit, and calls no kernel when there are no tokens.
// Memory     A pointer is aligned as one element is, and no better. Strides count elements, need 64 bits, and
//            may be anything, zero and negative too; the last axis has none, as its elements are adjacent.
//            Nothing outside a view's elements may be touched, not even the rest of a vector. `out` is
//            compact, overlaps nothing, and all of it is written. The workspace holds anything at first.
// Contents   On the CPU the front has also checked the ids and lengths that will be read. On CUDA the kernels
//            do: a bad one zeroes its rows and sets a Fault in the status word, and other rows are unharmed.
// Numbers    Sums are in float32. Slots that a row does not attend to because of its length, causality or the
//            window, and table entries for none but such slots, may hold anything before the call, NaN too.
//            NaN or infinity in the query, keys, values or mask of a row (unless masked) makes the output
//            of that row, or in a fused call of that sequence, unspecified, and does no other harm.
// Promises   No allocation, no exception, and no wait for a device. A row's bits depend neither on the other
//            sequences nor on the number of threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/element.h"

namespace quire::op {

inline constexpr int kMaxTokens = 1 << 20;  // Also of sequences. Times kMaxHeads, it fits an int.
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadSize = 256;
inline constexpr int kMaxDenseHeadSize = 1024;
inline constexpr int kMaxContext = 1 << 24;  // Also of block_size. A float holds every position exactly.
inline constexpr int kBlockMultiple = 16;
inline constexpr int kWorkspaceAlignment = 256;

// A mask value at or below this, such as -infinity or the type's lowest, gives its key no weight at all.
constexpr float masked_from(ElementType type) { return type == ElementType::kFloat16 ? -65504 : -1e38F; }
inline constexpr float kMaxBias = 1e38F;  // A larger mask value counts as this, so that its score is finite.

// The bits of the status word.
enum Fault : std::int32_t { kBadBlockTables = 1, kBadContextLens = 2, kBadQueryStarts = 4 };

struct Heads {
  int query = 0;
  int kv = 0;    // Divides `query`. Query head h uses KV head h / group().
  int size = 0;  // From 1, odd ones too.

  constexpr int group() const { return query / kv; }
};

// [token][head][element], read only.
struct HeadRows {
  const void* data = nullptr;
  std::int64_t token_stride = 0;
  std::int64_t head_stride = 0;

  constexpr std::int64_t offset(int token, int head) const {
    return token * token_stride + head * head_stride;
  }
};

// [block][slot][kv_head][element]. Keys and values may differ in strides. Only a fused call writes it.
struct Cache {
  void* data = nullptr;
  std::int64_t block_stride = 0;
  std::int64_t slot_stride = 0;
  std::int64_t head_stride = 0;

  constexpr std::int64_t offset(int block, int slot, int head) const {
    return block * block_stride + slot * slot_stride + head * head_stride;
  }
};

// Position p of sequence s is slot p % block_size of block table(s)[p / block_size].
struct Pages {
  Cache keys;
  Cache values;
  int blocks = 0;      // An id is good from 0 up to this, exclusive. May be 0.
  int block_size = 0;  // A multiple of kBlockMultiple, not always a power of two.
  const std::int32_t* tables = nullptr;
  std::int64_t table_stride = 0;
  const std::int32_t* context_lens = nullptr;
  // A length is good from 0 to this, inclusive: the least that the tables, the mask, the RoPE table and
  // kMaxContext allow. May be 0, and may be far above every real length.
  int max_context = 0;

  constexpr const std::int32_t* table(int sequence) const { return tables + sequence * table_stride; }
};

// [token][query head][position], of a float type that need not be the query's.
struct Mask {
  const void* data = nullptr;  // Null if there is none.
  ElementType type = ElementType::kFloat32;
  std::int64_t token_stride = 0;
  std::int64_t head_stride = 0;  // 0 if the heads share it.
};

// An int8 element stands for (element + offsets[c]) * scales[c], where c is kv_head * heads.size + its index.
// An offset may be any int32, so add them as floats.
struct Dequantization {
  const float* scales = nullptr;
  const std::int32_t* offsets = nullptr;  // Null means zeros.
};

// Each token is a sequence of its own, of length n = context_lens[token]. For each position p below n,
//   score = scale * dot(query, key[p]) + mask[p] + alibi_slopes[head] * (p - (n - 1)).
// A head gives zeros, and no fault, if n is 0, if all its keys are masked, or if the token is not active.
struct Paged {
  int tokens = 0;
  Heads heads;
  ElementType type = ElementType::kFloat32;  // Of query and out, and of the caches unless they are int8.
  float scale = 0;                           // Finite. It may be negative or tiny.
  HeadRows query;
  Pages pages;
  bool int8_cache = false;  // Both caches or neither.
  Dequantization key_dequantization;
  Dequantization value_dequantization;
  Mask mask;
  const float* alibi_slopes = nullptr;  // [query head], or null. May come with a mask.
  const void* active = nullptr;         // [token], or null if all are.
  int active_bytes = 0;                 // Of one element: 1 or 4.
  void* out = nullptr;                  // [token][query head][element]

  // Neither the length, the table, the query nor the mask of an inactive token is read.
  constexpr bool is_active(int token) const {
    if (active == nullptr) return true;
    return active_bytes == 1 ? static_cast<const std::uint8_t*>(active)[token] != 0
                             : static_cast<const std::int32_t*>(active)[token] != 0;
  }
};

// Sequence s has the rows from query_starts[s] up to query_starts[s + 1], which are the last of its
// context_lens[s] positions. Their keys are rotated, rounded to `type` and stored with their values; no other
// slot changes, nor do query, key and value. The row at position p then attends to the stored positions from
// first_visible(p) to p, with score = scale * dot(rotated query, key).
// Checks   query_starts runs from 0 to `tokens` and never falls, or else all of `out` is zero and nothing is
//          stored. Nothing more is read of a sequence without rows. Another's length is at least its rows,
//          and its ids are good from the block of first_visible(its first new position) to that of its last;
//          or else its rows are zero and nothing of it is stored.
// Assumes  A block that is written is in no other place of the tables. If it is, results are unspecified.
struct Fused {
  int tokens = 0;
  int sequences = 0;  // At least 1. May be more than `tokens`.
  Heads heads;
  ElementType type = ElementType::kFloat32;  // Of query, key, value, the caches and out.
  float scale = 0;                           // Finite. It may be negative or tiny.
  HeadRows query;
  HeadRows key;
  HeadRows value;
  Pages pages;
  const std::int32_t* query_starts = nullptr;
  // [position][cos | sin][rotary_size / 2]. Element i below rotary_size / 2 and element j = i + rotary_size /
  // 2 become (x[i] cos - x[j] sin, x[j] cos + x[i] sin). The others stay.
  const float* rope = nullptr;
  std::int64_t rope_stride = 0;
  int rotary_size = 0;       // Even, and at most heads.size. 0 if there is no table.
  int window = kMaxContext;  // From 1 to kMaxContext.
  void* out = nullptr;       // [token][query head][element]

  constexpr int first_visible(int position) const { return position < window ? 0 : position - window + 1; }
};

// Every token attends to all, with score = scale * dot(query, key). Everything is float32, products too: with
// values up to 10, the result is within 5e-3 of float64, which TF32 or 16-bit operands would miss.
struct Dense {
  int tokens = 0;
  Heads heads;  // kv equals query, and size goes up to kMaxDenseHeadSize.
  float scale = 0;
  HeadRows query;
  HeadRows key;
  HeadRows value;
  float* out = nullptr;  // [token][head][element]
};

}  // namespace quire::op
