// The mixture of experts of kernels/experts.h.
//
//   route    Rows choose their experts. Each choice gets a slot with a copy of its row, an expert's slots lie
//            together, and they are cut into groups of at most one tile's height.
//   gate-up  One grouped GEMM (gemm.h) for all experts,
//   down     and another, whose FP32 results take the place of the copies.
//   sum      Each row adds its slots' results, from the highest score down.
//
// Layout    Rows are padded as sizes.h says. Each expert's matrix is as in gemm.h, and they lie end to end.
// Promises  The host learns nothing of the choices, and grids depend on the number of rows alone, so a graph
//           can hold the launches. They are four, one more beyond 16 rows, and one before each GEMM in FP8.
//           Which slot a row gets may vary from run to run, but no bit does.
// Bound by  The chosen experts' bytes, until each has over a hundred rows. Reference: reference::mix_experts.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/gemm.h"
#include "kernels/experts.h"

namespace quire::cuda {

struct ExpertMatrices {
  std::optional<Scheme> scheme;
  const void* weights = nullptr;
  const float* bias = nullptr;  // Or [expert][output], without padding.
  Fp8Arithmetic fp8 = Fp8Arithmetic::kNone;
};

struct ExpertsOperands {
  ElementType type = ElementType::kBFloat16;  // Of `in` and plain weights: a 16-bit one.
  Routing routing;
  Activation activation;
  int rows = 0;
  int hidden = 0;  // Both without padding.
  int width = 0;
  ExpertMatrices gate_up;
  ExpertMatrices down;
  const float* scales = nullptr;
  const void* in = nullptr;
  const float* scores = nullptr;
  float* out = nullptr;
  const RowPlace* places = nullptr;     // If given, a padding row chooses no expert, and its result is zero.
  std::byte* scratch = nullptr;         // scratch_bytes() of it.
  std::uint64_t* bytes_read = nullptr;  // If given, the bytes of the chosen experts are added to it.
};

// It is enough for fewer rows too, and has a bound.
std::int64_t scratch_bytes(const ExpertsOperands& operands);

// These affect speed alone.
struct ExpertsPlan {
  int pass_rows = 0;     // More would not fit the scratch memory, so each pass reads its experts again.
  int group_rows = 0;    // Neither tile is lower.
  int gate_up_tile = 0;  // Indexes into kGemmTiles. A GEMM in FP8 chooses its own.
  int down_tile = 0;
  bool wgmma = false;  // Then it runs both, in place of those tiles.
  int multiprocessors = 0;
};

ExpertsPlan plan_experts(const ExpertsOperands& operands, int multiprocessors, int max_shared_bytes,
                         bool allows_wgmma);

[[nodiscard]] cudaError_t mix_experts(const ExpertsOperands& operands, const ExpertsPlan& plan, Queue queue);

}  // namespace quire::cuda
