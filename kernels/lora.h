// Low-rank adapters (LoRA). A device has a few slots, each of which holds one adapter's matrices, and each
// row of a step names a slot or none. For each part of its outputs, such as Q, K and V, a row with a slot
// gets
//
//   low = A in      out += B low
//
// Promises  A row's bits depend only on that row and its adapter: not on the batch, the slot's number, the
//           number of slots or their largest rank. A row without a slot, and a part of rank 0, keep their
//           bits. A slot that no row names is not read, and may hold anything.
#pragma once

#include <cstdint>

namespace quire {

inline constexpr std::int32_t kNoAdapter = -1;
inline constexpr int kMaxLoraParts = 4;
inline constexpr int kMaxLoraSlots = 256;
inline constexpr int kMaxLoraRank = 512;
inline constexpr int kLoraRankUnit = 16;  // A slot has room for a multiple of this.

}  // namespace quire
