// The low-rank adapters of kernels/lora.h.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/activation.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/lora.h"

namespace quire::cpu {

// A step's rows by slot, so that an adapter's matrices are read once wherever its rows lie.
struct LoraPlan {
  // Some rows of one slot: a run of `order`.
  struct Block {
    std::int32_t slot = kNoAdapter;
    int first = 0;
    int rows = 0;
  };

  std::vector<int> order;
  std::vector<Block> blocks;  // Those without an adapter come last.
  int adapted_blocks = 0;

  // It allocates only if a step has more rows or blocks than any before.
  void prepare(std::span<const std::int32_t> row_slots);
};

// The operands are op::Lora's. Each matrix is that of slot 0, and the others' follow it.
// Bound by  the adapters' bytes in decode, multiply-adds in prefill.
// Twins     reference::add_lora, reference::activate.
struct Lora {
  struct Gating {
    Activation activation;
    Rows gated;
  };

  Rows in;
  Rows out;
  std::span<const int> part_columns;
  PackedMatrix a;
  PackedMatrix b;
  const float* ranks = nullptr;  // [slot][part]
  float* low = nullptr;          // Scratch: a.outputs floats for each row.
  std::optional<Gating> gating;
};

void add_lora(const Lora& lora, const LoraPlan& plan, ThreadPool& pool);

}  // namespace quire::cpu
