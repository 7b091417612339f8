// What every implementation of the fused paged attention is given.
//
// One call rotates Q and the new K, appends K and V to the cache, and attends causally, for every
// sequence of a step. Scores are scaled by 1 / sqrt(head_dim).
//   qkv     [token][query_heads + 2 * kv_heads][head_dim], unrotated
//   rope    [position][cos | sin][head_dim / 2]; element i turns with element i + head_dim / 2
//   out     [token][query_heads][head_dim]
// Window    A row may see only its last keys (first_visible_key). Positions and the edges of tiles stay
//           absolute. Where no row of the step sees into a page, the table may name a page of zeros for it.
// ALiBi     With a slope for each query head, slope * (key's position - row's position) is added to the
//           scaled score. A layer has a window or slopes, not both.
// Sinks     With a sink for each query head, the softmax has that one more score, unscaled, with no value.
// Reuse     With reuses_kv, qkv has only queries, and nothing is appended: a layer before it in this step has
//           written the same pages.
// Requires  kv_heads divides query_heads. head_dim is even and at most kMaxHeadDim. No page that is
//           written is in another sequence's table.
// Promises  A row's bits depend only on its own sequence's tokens: not on the batch, the chunking, the
//           page size or where the pages lie. New keys and values are seen as the cache rounds them.
//           Slots beyond a sequence's length may hold anything, NaN too, and never reach a sum.
// Broken    A token whose key (after RoPE) or value does not fit the cache is stored with NaN in its key and
//           with a finite value. So a row that sees it becomes NaN, which fails its request. Other rows keep
//           their bits, since a masked score is replaced while a masked value is only multiplied by zero.
//           A query that is not finite makes its own row NaN.
// Coded     An int8 or FP8 cache holds one head of a token's key (after RoPE) or value as codes of a byte and
//           one float scale, and an element stands for its code's value * scale. It fits what float32 does.
//           A broken key's scale is NaN.
#pragma once

#include <cstdint>

#include "kernels/element.h"
#include "kernels/scheme.h"

namespace quire {

inline constexpr int kMaxHeadDim = 512;

enum class CacheFormat : std::uint8_t {
  kPlain,
  kInt8,
  kFp8
};  // kPlain has an ElementType, and kFp8 is E4M3.

constexpr bool is_coded(CacheFormat format) { return format != CacheFormat::kPlain; }

// As --kv-cache-dtype has it.
constexpr const char* name_of(CacheFormat format) {
  constexpr const char* kNames[] = {"auto", "int8", "fp8"};
  return kNames[static_cast<int>(format)];
}

struct AttentionShape {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int page_tokens = 0;  // 16, 32, 64 or 128.
  bool reuses_kv = false;

  constexpr int group() const { return query_heads / kv_heads; }
  constexpr int qkv_columns() const { return (query_heads + (reuses_kv ? 0 : 2 * kv_heads)) * head_dim; }
  constexpr int out_columns() const { return query_heads * head_dim; }
  bool operator==(const AttentionShape&) const = default;
};

// One sequence's share of a step: its last `tokens` tokens, which are consecutive rows of qkv.
struct SequenceSlice {
  std::int32_t first_row = 0;
  std::int32_t tokens = 0;
  std::int32_t first_position = 0;  // Also the number of its tokens that are in the cache already.
  std::int32_t first_page = 0;      // Where its page table starts in the step's array of page ids.

  constexpr int context() const { return first_position + tokens; }
};

// A row sees the last `window` keys, its own among them, or all of them if that is 0.
constexpr int first_visible_key(int position, int window) {
  return window > 0 && position >= window ? position - window + 1 : 0;
}

// The rest defines what a cache holds, for host and device code.

// From this magnitude on, a number overflows a `type`. The wide types leave a scale room to round.
constexpr float overflow_of(ElementType type) { return type == ElementType::kFloat16 ? 65520 : 3e38f; }

// False for NaN.
constexpr bool fits(ElementType type, float value) {
  return value > -overflow_of(type) && value < overflow_of(type);
}

// A head of zeros gets a tiny scale, so that dividing by a scale is always safe.
constexpr float cache_scale(CacheFormat format, float largest_magnitude) {
  constexpr float kLeast = 0x1p-60f;
  const float scale = largest_magnitude / (format == CacheFormat::kFp8 ? kLargestE4M3 : 127);
  return scale > kLeast ? scale : kLeast;
}

// Kernels widen an E4M3 code by moving its bits to a float16, which then holds its value over this. No byte
// becomes NaN that way.
inline constexpr float kFp8Unit = 256;

// To nearest, ties to even.
constexpr std::int8_t cache_code(CacheFormat format, float value, float scale) {
  constexpr float kRounder = 0x1.8p23f;
  const float scaled = value / scale;
  if (format == CacheFormat::kFp8) return static_cast<std::int8_t>(e4m3_bits(scaled));
  return static_cast<std::int8_t>(scaled + kRounder - kRounder);
}

}  // namespace quire
