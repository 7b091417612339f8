// The fused paged attention of kernels/attention.h on tensor cores. Its twin is reference::attend.
//
// Layout    cache [page][kv_head][K | V][slot][padded(head_dim)], K rotated. The rows of qkv and out are
//           padded too (see sizes.h). Padding is neither read nor written.
//           In a coded cache, [slot][padded_codes(head_dim)] codes are followed by [slot] scales.
//           Pages are page_stride apart, and what lies between them is another layer's.
// Launches  Up to four: the append, the prefill ("wide") kernel, the decode ("narrow") kernel, and the merge
//           of split-KV. With wgmma, one launch does both prefill and decode. A graph holds all but the
//           prefill kernel, and other steps skip those that have no work.
// Races     One launch rotates Q in place and appends, with one writer for each slot. The launches after
//           it only read the cache. Each may overlap the kernel ahead of it, so the plan must come from the
//           host. None loads from the cache before its wait, so reused KV needs no further care.
// Promises  No allocation, and no wait for the device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "kernels/attention.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/sizes.h"
#include "kernels/element.h"

namespace quire::cuda {

constexpr int padded_codes(int head_dim) { return round_up(head_dim, 16); }

// Of the keys or the values of one head in a page of a coded cache.
constexpr int coded_part_bytes(const AttentionShape& shape) {
  return shape.page_tokens * (padded_codes(shape.head_dim) + int{sizeof(float)});
}

// Of one page of one layer. It is a multiple of 128, so pages of any layers may lie side by side.
constexpr std::int64_t page_bytes(const AttentionShape& shape, CacheFormat format) {
  const int part_bytes =
      is_coded(format) ? coded_part_bytes(shape) : shape.page_tokens * padded(shape.head_dim) * 2;
  return std::int64_t{shape.kv_heads} * 2 * part_bytes;
}

// The tensor instruction, which the bits depend on. kWgmma runs on sm90 alone, and leaves heads over
// kMaxWgmmaHeadDim to the mma kernels.
enum class AttentionRecipe { kMma, kWgmma };
inline constexpr int kMaxWgmmaHeadDim = 256;

// One layer's memory on the device. Each pointer is aligned to 16 bytes, and the cache and its stride to 128.
struct AttentionOperands {
  AttentionShape shape;
  ElementType type = ElementType::kBFloat16;  // Of qkv, cache and out: a 16-bit one.
  void* qkv = nullptr;
  void* cache = nullptr;
  int page_stride = 0;  // In bytes, and at least page_bytes(). With 64 bits a kernel would spill.
  void* out = nullptr;
  const float* rope = nullptr;
  float* partials = nullptr;  // Scratch memory for AttentionResources::partials of them.
  AttentionRecipe recipe = AttentionRecipe::kMma;
  CacheFormat cache_format = CacheFormat::kPlain;  // A coded cache need only be aligned to 16 bytes.
  int window = 0;                                  // The plan must have been made for it.
  const float* alibi_slopes = nullptr;
  const float* sinks = nullptr;
};

// An AttentionPlan and the step's page ids, copied to the device. The launches depend only on the spans'
// addresses and sizes, so a graph of them serves every step that is padded to the same sizes.
struct DeviceAttentionPlan {
  std::span<const RowPlace> places;
  std::span<const AttentionItem> narrow;  // The first item of each lane. The others lie behind them.
  std::span<const AttentionItem> wide;
  std::span<const AttentionMerge> merges;
  std::span<const std::int32_t> page_ids;
  int multiprocessors = 0;  // The wgmma kernel has a block for each.
};

[[nodiscard]] cudaError_t attend(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                                 Queue queue);

}  // namespace quire::cuda
