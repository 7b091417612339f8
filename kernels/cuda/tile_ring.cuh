// The shared memory of the wgmma recipe: a ring of slots, each for one tile of keys or one of values, which a
// producer warpgroup fills and the consumers empty. An item's tiles pass through it in their order of use,
//   K0, K1, V0, K2, V1, ..., Vn
// so a slot of keys is free again a whole softmax before the values that are used beside it.
#pragma once

#include <cstddef>

#include "kernels/cuda/attention_recipe.cuh"
#include "kernels/cuda/ptx_sm90.cuh"

namespace quire::cuda {

// A tile of keys or of values as TMA writes it and wgmma reads it: [panel][key][the panel's columns].
template <int kHeadDim, int kTileKeys>
struct PanelTile {
  static constexpr int kDim = kHeadDim;
  static constexpr int kKeys = kTileKeys;
  static constexpr int kWarpKeys = kKeys / kWarpgroupWarps;  // What each of the producer's warps brings.
  static constexpr int kPanelColumns = kDim % 64 == 0 ? 64 : 32;
  static constexpr int kPanels = kDim / kPanelColumns;
  static constexpr int kRowBytes = kPanelColumns * 2;
  static constexpr int kPanelBytes = kKeys * kRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;

  static __device__ std::uint64_t describe(std::uint32_t tile) {
    return describe_matrix<kRowBytes, kPanelBytes>(tile);
  }

  // What to add to the tile's descriptor, to start at a multiple of 16 keys and 16 columns.
  static constexpr int step(int key, int column) {
    return (column / kPanelColumns * kPanelBytes + key * kRowBytes + column % kPanelColumns * 2) / 16;
  }

  // Where TMA's swizzle puts a key's `chunk`-th 16 bytes.
  static constexpr unsigned offset(unsigned key, unsigned chunk) {
    static_assert(kRowBytes == 128);
    return chunk / 8 * kPanelBytes + key * kRowBytes + (chunk % 8 ^ key % 8) * 16;
  }
};

inline constexpr int kSwizzlePeriod = 1024;

// A block's whole dynamic shared memory.
template <typename Memory>
__device__ Memory& shared_as() {
  extern __shared__ __align__(kSwizzlePeriod) unsigned char swizzled_memory[];
  return *reinterpret_cast<Memory*>(swizzled_memory);
}

// A warp's place in the ring. Every warp visits every slot in order, and calls each function as a whole.
// Memory has the slots' `tiles`, and their mbarriers `full` and `empty`.
template <typename Memory>
class TileRing {
 public:
  // The whole block calls it together.
  static __device__ void set_up(int consumer_warps) {
    if (threadIdx.x < Memory::kSlots) {
      init_barrier(address_of(memory().full[threadIdx.x]), kWarpgroupWarps);
      init_barrier(address_of(memory().empty[threadIdx.x]), consumer_warps);
    }
    __syncthreads();
  }

  __device__ void advance() {
    if (++slot_ < Memory::kSlots) return;
    slot_ = 0;
    lap_parity_ ^= 1;
  }

  // A producer's warp may write its share of the slot after this, and then arrives at full().
  __device__ void wait_until_empty() const {
    wait_for_phase(empty(), lap_parity_ ^ 1);
    __syncwarp();
  }
  __device__ std::uint32_t full() const { return address_of(memory().full[slot_]); }

  // A consumer may read the slot between these two.
  __device__ void wait_until_full() const {
    wait_for_phase(full(), lap_parity_);
    __syncwarp();
  }
  __device__ void release() const {
    __syncwarp();
    if (threadIdx.x % kWarpThreads == 0) arrive(empty());
  }

  __device__ int slot() const { return slot_; }
  __device__ std::uint32_t tile() const { return address_of(memory().tiles[slot_]); }

 private:
  static __device__ Memory& memory() { return shared_as<Memory>(); }
  __device__ std::uint32_t empty() const { return address_of(memory().empty[slot_]); }

  int slot_ = 0;
  std::uint32_t lap_parity_ = 0;
};

}  // namespace quire::cuda
