// The slow, obvious low-rank adapters of kernels/lora.h.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/lora.h"
#include "kernels/reference/reference.h"

namespace quire::reference {

struct LoraShape {
  int inputs = 0;
  std::vector<int> part_columns;
  int max_rank = 0;  // R, the rank that a slot has room for.
};

// One adapter, laid out as op::Lora says.
struct LoraSlot {
  Floats a;                // [part * R + i][inputs]
  Floats b;                // [column][R]
  std::vector<int> ranks;  // [part]
};

// out [rows][columns] + B (A in), where in is [rows][inputs] and each row has a slot or kNoAdapter. With
// gating, activate() follows.
Floats add_lora(const LoraShape& shape, std::span<const LoraSlot> slots,
                std::span<const std::int32_t> row_slots, std::span<const float> in,
                std::span<const float> out);

}  // namespace quire::reference
