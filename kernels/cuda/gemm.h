// The portable GEMM, on tensor cores: out [rows][outputs] = in [rows][inputs] * transpose(weight).
//
// Layout    A plain weight is [outputs][inputs], and a quantized one is in bricks (bricks.h). Both sizes are
//           multiples of kRowUnit, and rows are 16-byte aligned.
// Promises  Each sum is one chain in FP32, from zero, over the inputs in ascending order. A link is one
//           mma.sync m16n8k16. No tile splits the chain, so its bits depend on neither the tile nor the other
//           rows. A quantized weight has the order of quantized_gemm.h instead. One launch, no scratch
//           memory, no host sync.
// Bound by  The weight's bytes for few rows, tensor cores for many. References: reference::linear, activate.
//           The price of no split-K is that every block reads its rows of `in` again, from L2. That is most
//           of the traffic for a weight of few outputs at tens to hundreds of rows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "kernels/activation.h"
#include "kernels/cuda/bricks.h"
#include "kernels/cuda/curve.h"
#include "kernels/cuda/queue.h"
#include "kernels/element.h"

namespace quire::cuda {

enum class GemmOutput {
  kFloat32,
  kRounded,  // To the inputs' type.
  // out [rows][outputs / 2] is the activation, rounded. A plain weight is [gate | up]. In a quantized one
  // their outputs alternate, gate first.
  kGated,
};

// Rows of `in` and `out` that take one expert's weight. They may be none, and are at most a tile's height.
struct alignas(16) RowGroup {
  int expert = 0;
  int first_row = 0;
  int rows = 0;
};

// With a list, one launch multiplies each group by its own expert, and reads no other. The weight is then
// `experts` weights end to end, and the kernel ahead may write the list.
struct GemmGroups {
  const RowGroup* list = nullptr;
  int count = 0;
  int experts = 1;
};

// The instruction of gemm_fp8.h: Ada's or Hopper's.
enum class Fp8Arithmetic { kNone, kMma, kWgmma };

struct GemmOperands {
  ElementType type = ElementType::kBFloat16;  // Of `in` and a plain weight: a 16-bit one.
  std::optional<Scheme> scheme;               // Of a quantized weight.
  GemmOutput output = GemmOutput::kFloat32;
  int rows = 0;
  int outputs = 0;
  int inputs = 0;
  const void* in = nullptr;
  const void* weight = nullptr;
  void* out = nullptr;
  // A portable kernel asks so much of the weight into L2 before its wait, if it overlaps the kernel ahead.
  int prefetch_bytes = 0;
  Activation activation;
  GemmGroups groups;
  const float* bias = nullptr;  // If given, [expert][bias_outputs] is added to the sums. If gated, it is
  int bias_outputs = 0;         // [expert][gate | up][bias_outputs].
  std::optional<Curve> nonlinearity;         // It follows the bias, before any rounding.
  int wider_stride = 0;                      // If `out` is some columns of wider rows, their elements.
  Fp8Arithmetic fp8 = Fp8Arithmetic::kNone;  // With one, it is a GEMM of gemm_fp8.h.
  // A persistent kernel then gives each tile a block of its own, so that a stream of higher priority waits
  // for one tile, and not for the whole GEMM.
  bool yields = false;

  constexpr bool has_epilogue() const { return bias != nullptr || nonlinearity.has_value(); }
  constexpr int out_columns() const { return output == GemmOutput::kGated ? outputs / 2 : outputs; }
  constexpr int out_stride() const { return wider_stride > 0 ? wider_stride : out_columns(); }

  constexpr int tiles_down(int tile_rows) const {
    return groups.list ? groups.count : ceil_div(rows, tile_rows);
  }

  // Those that the tile at `first_row` takes. With groups, that only stands for a place in their list.
  constexpr RowGroup rows_of_tile(int first_row, int tile_rows) const {
    if (groups.list) return groups.list[first_row / tile_rows];
    return {0, first_row, std::min(tile_rows, rows - first_row)};
  }

  // Of one expert, if there are several.
  constexpr std::int64_t weight_bytes() const {
    if (!scheme) return std::int64_t{outputs} * inputs * 2;
    return std::int64_t{ceil_div(outputs, kPanelOutputs)} * panel_bytes(BrickLayout(*scheme), inputs);
  }

  // `part` is 1 for up, and otherwise 0.
  constexpr float bias_at(int expert, int part, int index) const {
    const int parts = output == GemmOutput::kGated ? 2 : 1;
    return index < bias_outputs ? bias[(expert * parts + part) * bias_outputs + index] : 0;
  }
};

// Where a block's tile begins.
struct Corner {
  int row;
  int output;
};

// `tile` is an index into kGemmTiles (gemm_tiles.h), of one that serves the weight.
[[nodiscard]] cudaError_t multiply(const GemmOperands& operands, int tile, Queue queue);

}  // namespace quire::cuda
