// The adapters of kernels/lora.h on tensor cores, in two launches for any mix of slots:
//
//   shrink   partial sums of A in, each over 1,024 inputs, so that a decode's few rows fill the GPU
//   expand   out += B low, where low is the partial sums added and rounded to `type`; then any gating
//
// Layout    `in`, `out` and `gated` have padded rows, whose padding is zero in `in` and is never written. A
//           slot's A is [part * max_rank + i][padded(inputs)], its B [padded(columns)][max_rank], and its
//           ranks [part]. Slots lie end to end.
// Promises  Every sum is cut at fixed inputs, and added in ascending order in FP32. Only a part's own rank,
//           rounded up to kLoraRankUnit, is read. So no bit depends on the plan or on max_rank. A row without
//           an adapter is gated as by a GEMM's epilogue. No host sync, and the grids follow only the plan's
//           sizes.
// Bound by  Latency in a decode, so a block loads its weights before it waits for the kernel ahead. The bytes
//           of `in` and `out` in prefill. Reference: reference::add_lora.
#pragma once

#include <cstdint>

#include "kernels/activation.h"
#include "kernels/cuda/lora_plan.h"
#include "kernels/cuda/queue.h"
#include "kernels/element.h"

namespace quire::cuda {

struct LoraOperands {
  ElementType type = ElementType::kBFloat16;  // Of `in`, A, B and `gated`: a 16-bit one.
  ElementType out_type = type;                // Or float32.
  int inputs = 0;
  int parts = 0;
  int part_starts[kMaxLoraParts + 1] = {};  // The columns of `out` at which parts begin, and the last ends.
  int max_rank = 0;
  const void* a = nullptr;
  const void* b = nullptr;
  const float* ranks = nullptr;
  const void* in = nullptr;
  void* out = nullptr;
  // If given, `out` is the gate and up in float32. It is only read, and this gets their activation.
  void* gated = nullptr;
  Activation activation;
  float* scratch = nullptr;

  void add_part(int part_columns) {
    part_starts[parts + 1] = columns() + part_columns;
    ++parts;
  }
  constexpr int columns() const { return part_starts[parts]; }
  constexpr int columns_of(int part) const { return part_starts[part + 1] - part_starts[part]; }
};

// It needs none of the pointers.
std::int64_t scratch_bytes(const LoraOperands& operands, int rows);

// The plan's words are on the device, and come from the host.
[[nodiscard]] cudaError_t add_lora(const LoraOperands& operands, const LoraPlan& plan, Queue queue);

}  // namespace quire::cuda
