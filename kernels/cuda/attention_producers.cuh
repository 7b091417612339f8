// The loaders of the wgmma recipe, which bring tiles from their pages to the ring of tile_ring.cuh. Each of
// the producer's four warps brings a quarter of every tile's keys. It calls bring() for each tile in the
// ring's order, and finish() after the block's last.
//
// The driver must accept a tensor map in which two axes have the same stride, as Triton's ragged descriptors
// do. The self-test checks that at each start.
#pragma once

#include <algorithm>

#include "kernels/cuda/cache_layout.cuh"
#include "kernels/cuda/tensor_map.h"
#include "kernels/cuda/tile_ring.cuh"

namespace quire::cuda {

// An item's keys for one KV head.
struct HeadKeys {
  // Keys from `end` on are given the last page, as the table has no entry for them.
  __device__ int page(const AttentionShape& shape, int key) const {
    return __ldg(table + (min(key, end - 1) >> (__ffs(shape.page_tokens) - 1)));
  }

  const std::int32_t* table;
  int kv_head;
  int end;
};

// For a 16-bit cache. One copy by TMA brings a box: one panel of the warp's keys that lie together in a page.
template <typename Tile, typename Memory>
class BoxLoader {
 public:
  // Shows TMA the cache as [page][first row][row of a box][column], where both kinds of row step by one row
  // of the cache. So a box can start n rows into its own axis and n rows earlier in the page: it then brings
  // the same rows, but its last n are outside the tensor and arrive as zeros. That keeps unwritten values
  // out.
  static cudaError_t map_cache(const AttentionOperands& operands, CUtensorMap& map) {
    const AttentionShape& shape = operands.shape;
    const cuuint32_t keys = box_keys(shape);
    const cuuint64_t row_bytes = padded(shape.head_dim) * 2;
    const cuuint64_t page_rows = shape.kv_heads * 2 * shape.page_tokens;
    constexpr cuuint64_t kAnyPage = 1 << 30;
    const TensorLayout<4> layout{
        .sizes = {static_cast<cuuint64_t>(shape.head_dim), keys, page_rows, kAnyPage},
        .strides = {row_bytes, row_bytes, static_cast<cuuint64_t>(operands.page_stride)},
        .box = {Tile::kPanelColumns, keys, 1, 1},
        .swizzle = Tile::kRowBytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B};
    return map_tensor(operands.cache, layout, map);
  }

  __device__ BoxLoader(const AttentionOperands& operands, const CUtensorMap& map, int warp)
      : shape_(operands.shape), map_(map), warp_(warp) {}

  // Values past the item's end become zero. Keys there may be anything, as their scores are masked.
  __device__ void bring(const HeadKeys& keys, CachePart part, int first_key) {
    static_assert(Tile::kWarpKeys <= 32, "a warp's keys are in at most two pages");
    const int size = box_keys(shape_);
    const int key = first_key + warp_ * Tile::kWarpKeys;
    const int first_page = uniform(keys.page(shape_, key));
    const int last_page = uniform(keys.page(shape_, key + Tile::kWarpKeys - 1));
    ring_.wait_until_empty();
    if (is_elected()) {
      arrive_expecting(ring_.full(), Tile::kBytes / kWarpgroupWarps);
      copy(keys, part, key, first_page);
      if (size < Tile::kWarpKeys) copy(keys, part, key + size, last_page);
    }
    __syncwarp();
    ring_.advance();
  }

  __device__ void finish() const {}

 private:
  static constexpr int box_keys(const AttentionShape& shape) {
    return std::min(shape.page_tokens, +Tile::kWarpKeys);
  }

  __device__ void copy(const HeadKeys& keys, CachePart part, int key, int page) const {
    const int size = box_keys(shape_);
    const int row =
        (keys.kv_head * 2 + static_cast<int>(part)) * shape_.page_tokens + (key & (shape_.page_tokens - 1));
    // A page's first keys have no rows before them, so a box of keys comes whole or not at all.
    const int zeros = key >= keys.end ? size : static_cast<int>(part) * max(0, key + size - keys.end);
    const std::uint32_t to = ring_.tile() + (key & (Tile::kKeys - 1)) * Tile::kRowBytes;
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      copy_box(to + panel * Tile::kPanelBytes, map_,
               {panel * Tile::kPanelColumns, zeros, max(0, row - zeros), page}, ring_.full());
    }
  }

  const AttentionShape& shape_;
  const CUtensorMap& map_;
  int warp_;
  TileRing<Memory> ring_;
};

// What a coded cache adds to shared memory.
template <typename Tile, int kSlots>
struct CodeMemory {
  static constexpr int kStages = (72 << 10) / (Tile::kKeys * Tile::kDim);

  // One warp's share of a tile, as it lies in its page. The scales of the keys and of the values both come
  // with the keys, since the softmax needs both.
  struct Stage {
    alignas(16) std::int8_t codes[Tile::kWarpKeys * Tile::kDim];
    float scales[2][Tile::kWarpKeys];  // [CachePart][key]
    std::uint64_t full;
  };

  Stage stages[kWarpgroupWarps][kStages];
  alignas(8) float factors[kSlots][2][Tile::kKeys];  // Each scale times its unit.
};

// For a coded cache. Codes arrive by TMA in the warp's own stages, and are widened into the ring once all of
// those are on their way. Any byte is a finite code, so what lies past the item's or the head's end may stay:
// it meets a mask or a zero. cp.async would not do, as the fence after widening may wait for such copies.
template <typename T, typename Tile, typename Memory>
class CodeLoader {
  using Coded = decltype(Memory::coded);
  using Stage = Coded::Stage;
  static constexpr unsigned kStages = Coded::kStages;
  static constexpr int kRowLoads = Tile::kDim / sizeof(Codes);
  static constexpr int kStepKeys = kWarpThreads / kRowLoads;
  static constexpr int kSteps = Tile::kWarpKeys / kStepKeys;
  static_assert(Tile::kWarpKeys <= 16, "a warp's keys are in one page");

 public:
  __device__ CodeLoader(const AttentionOperands& operands, const CUtensorMap& /*map*/, int warp)
      : operands_(operands), warp_(warp) {
    if (lane() < kStages) init_barrier(address_of(stage_of(lane()).full), 1);
    __syncwarp();
  }

  __device__ void bring(const HeadKeys& keys, CachePart part, int first_key) {
    const int key = first_key + warp_ * Tile::kWarpKeys;
    const int page = uniform(keys.page(operands_.shape, key));
    if (brought_ - widened_ == kStages) widen_oldest();
    const Stage& stage = stage_of(brought_++);
    if (is_elected()) {
      const auto row = [&](CachePart of) { return CodedRow(operands_, page, keys.kv_head, of, key); };
      const std::uint32_t full = address_of(stage.full);
      const int bytes = Tile::kWarpKeys * padded_codes(operands_.shape.head_dim);
      arrive_expecting(full, bytes + (part == CachePart::kKeys ? sizeof stage.scales : 0));
      copy_bytes(address_of(stage.codes), row(part).codes, bytes, full);
      if (part == CachePart::kKeys) {
        copy_bytes(address_of(stage.scales[0]), row(CachePart::kKeys).scale, sizeof stage.scales[0], full);
        copy_bytes(address_of(stage.scales[1]), row(CachePart::kValues).scale, sizeof stage.scales[1], full);
      }
    }
    __syncwarp();
  }

  __device__ void finish() {
#pragma unroll 1
    while (widened_ != brought_) widen_oldest();
  }

 private:
  static __device__ unsigned lane() { return threadIdx.x % kWarpThreads; }
  __device__ Stage& stage_of(unsigned tile) const {
    return shared_as<Memory>().coded.stages[warp_][tile % kStages];
  }

  __device__ void widen_oldest() {
    const Stage& stage = stage_of(widened_);
    wait_for_phase(address_of(stage.full), widened_++ / kStages % 2);
    const unsigned lane_key = lane() / kRowLoads;
    Codes codes[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int row = (step * kStepKeys + lane_key) * padded_codes(operands_.shape.head_dim);
      codes[step] = reinterpret_cast<const Codes*>(stage.codes + row)[lane() % kRowLoads];
    }
    const unsigned part = lane() / Tile::kWarpKeys % 2;
    const float factor = stage.scales[part][lane() % Tile::kWarpKeys] * unit_of(operands_.cache_format);

    ring_.wait_until_empty();
    auto& memory = shared_as<Memory>();
    const int warp_key = warp_ * Tile::kWarpKeys;
    with_format(operands_.cache_format, [&](auto format) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        widen_copy<T, format.value>(codes[step], lane() % kRowLoads, [&](int chunk) {
          const unsigned offset = Tile::offset(warp_key + step * kStepKeys + lane_key, chunk);
          return reinterpret_cast<std::uint32_t*>(memory.tiles[ring_.slot()] + offset);
        });
      }
    });
    if (lane() < 2 * Tile::kWarpKeys) {  // An unwritten value's factor meets a zero, so it must be finite.
      memory.coded.factors[ring_.slot()][part][warp_key + lane() % Tile::kWarpKeys] =
          part == 0 || isfinite(factor) ? factor : 0;
    }
    show_to_async_proxy();
    __syncwarp();
    if (lane() == 0) arrive(ring_.full());
    ring_.advance();
  }

  const AttentionOperands& operands_;
  int warp_;
  unsigned brought_ = 0;  // Tiles so far.
  unsigned widened_ = 0;
  TileRing<Memory> ring_;
};

}  // namespace quire::cuda
