// Brings tiles of K and V from their pages to shared memory by TMA, through a ring of stages that one
// producer warp fills and the consumer warps empty.
#pragma once

#include <algorithm>
#include <climits>

#include "kernels/cuda/append.cuh"
#include "kernels/cuda/attention_recipe.cuh"
#include "kernels/cuda/ptx_sm90.cuh"
#include "kernels/cuda/tensor_map.h"

namespace quire::cuda {

// A tile of keys or of values as TMA writes it and wgmma reads it: [panel][key][the panel's columns].
// One copy brings a box: one panel of the keys that lie together in a page.
template <int kHeadDim>
struct PanelTile {
  static constexpr int kDim = kHeadDim;
  static constexpr int kKeys = KeyTile<kDim>::kKeys;
  static constexpr int kPanelColumns = kDim % 64 == 0 ? 64 : 32;
  static constexpr int kPanels = kDim / kPanelColumns;
  static constexpr int kRowBytes = kPanelColumns * 2;
  static constexpr int kPanelBytes = kKeys * kRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;

  static constexpr int box_keys(const AttentionShape& shape) { return std::min(shape.page_tokens, +kKeys); }

  static __device__ std::uint64_t describe(std::uint32_t tile) {
    return describe_matrix<kRowBytes, kPanelBytes>(tile);
  }

  // What to add to the tile's descriptor, to start at a multiple of 16 keys and 16 columns.
  static constexpr int step(int key, int column) {
    return (column / kPanelColumns * kPanelBytes + key * kRowBytes + column % kPanelColumns * 2) / 16;
  }
};

// Shows TMA the cache as [page][first row][row of a box][column], where both kinds of row step by one row of
// the cache. So a box can start n rows into its own axis and n rows earlier in the page: it then brings the
// same rows, but its last n are outside the tensor and arrive as zeros. That keeps unwritten values out.
template <typename Tile>
cudaError_t map_cache(const AttentionOperands& operands, CUtensorMap& map) {
  const AttentionShape& shape = operands.shape;
  const cuuint32_t box_keys = Tile::box_keys(shape);
  const cuuint64_t row_bytes = padded(shape.head_dim) * 2;
  const cuuint64_t page_bytes = page_elements(shape) * 2;
  constexpr cuuint64_t kAnyPage = 1 << 30;
  const TensorLayout<4> layout{
      .sizes = {static_cast<cuuint64_t>(shape.head_dim), box_keys, page_bytes / row_bytes, kAnyPage},
      .strides = {row_bytes, row_bytes, page_bytes},
      .box = {Tile::kPanelColumns, box_keys, 1, 1},
      .swizzle = Tile::kRowBytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B};
  return map_tensor(operands.cache, layout, map);
}

// A warp's place in the ring. Every warp visits every stage in order, and calls each function as a whole.
// Shared memory holds each stage's K and V, then each stage's Barriers.
template <typename Tile, int kConsumerWarps>
class TileRing {
  struct Barriers {
    std::uint64_t full;
    std::uint64_t empty;
  };

  static constexpr int kStageBytes = 2 * Tile::kBytes;
  static constexpr int kStages = (192 << 10) / kStageBytes;  // The rest is L1 cache, for the plan and Q.
  static constexpr int kAlignment = 1024;                    // The swizzle's period.

 public:
  static constexpr int kSharedBytes = kAlignment + kStages * (kStageBytes + sizeof(Barriers));

  // The whole block makes it together.
  __device__ explicit TileRing(const void* shared)
      : start_((__cvta_generic_to_shared(shared) + kAlignment - 1) / kAlignment * kAlignment) {
    if (threadIdx.x < kStages) {
      init_barrier(barriers(threadIdx.x) + offsetof(Barriers, full), 1);
      init_barrier(barriers(threadIdx.x) + offsetof(Barriers, empty), kConsumerWarps);
    }
    __syncthreads();
  }

  __device__ void advance() {
    if (++stage_ < kStages) return;
    stage_ = 0;
    lap_parity_ ^= 1;
  }

  // Starts to fill the stage with the tile at `first_key`. A lane copies
  // one box. Values from `end_key` on become zero. Keys there may be anything, as their scores are masked.
  __device__ void fill(const CUtensorMap& map, const AttentionShape& shape, const std::int32_t* page_table,
                       int kv_head, int first_key, int end_key) const {
    const int lane = threadIdx.x % kWarpThreads;
    const int part = lane / Tile::kPanels % 2;  // A CachePart.
    const int panel = lane % Tile::kPanels;
    const int box_keys = Tile::box_keys(shape);
    const int tile_key = lane / Tile::kPanels / 2 * box_keys;
    static_assert(Tile::kKeys / 16 * 2 * Tile::kPanels <= kWarpThreads);

    const int key = first_key + tile_key;
    const int page = __ldg(page_table + (min(key, end_key - 1) >> (__ffs(shape.page_tokens) - 1)));
    const int row = (kv_head * 2 + part) * shape.page_tokens + (key & (shape.page_tokens - 1));
    // A page's first keys have no rows before them, so a box of keys comes whole or not at all.
    const int zeros = key >= end_key ? box_keys : part * max(0, key + box_keys - end_key);

    wait_for_phase(empty(), lap_parity_ ^ 1);
    if (lane == 0) arrive_expecting(full(), kStageBytes);
    __syncwarp();
    if (tile_key < Tile::kKeys) {
      copy_box(keys() + part * Tile::kBytes + panel * Tile::kPanelBytes + tile_key * Tile::kRowBytes, map,
               {panel * Tile::kPanelColumns, zeros, max(0, row - zeros), page}, full());
    }
    __syncwarp();
  }

  // A consumer may read the stage between these two.
  __device__ void wait_until_full() const {
    wait_for_phase(full(), lap_parity_);
    __syncwarp();
  }
  __device__ void release() const {
    __syncwarp();
    if (threadIdx.x % kWarpThreads == 0) arrive(empty());
  }

  __device__ std::uint32_t keys() const { return start_ + stage_ * kStageBytes; }
  __device__ std::uint32_t values() const { return keys() + Tile::kBytes; }

 private:
  __device__ std::uint32_t barriers(int stage) const {
    return start_ + kStages * kStageBytes + stage * sizeof(Barriers);
  }
  __device__ std::uint32_t full() const { return barriers(stage_) + offsetof(Barriers, full); }
  __device__ std::uint32_t empty() const { return barriers(stage_) + offsetof(Barriers, empty); }

  std::uint32_t start_;
  int stage_ = 0;
  std::uint32_t lap_parity_ = 0;
};

}  // namespace quire::cuda
