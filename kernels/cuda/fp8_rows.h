// Activations that are rounded to E4M3, for the GEMM of gemm_fp8.h. Reference: reference::round_to_fp8.
//
// Each run of kBrickInputs inputs of a row has its own scale, which takes its largest to kLargestE4M3. So a
// row's codes depend on that row alone. If an input is not finite, neither is its scale.
#pragma once

#include <cstdint>

#include "kernels/cuda/bricks.h"
#include "kernels/cuda/queue.h"

namespace quire::cuda {

// A run of zeros counts as this large, so that dividing by it is safe.
inline constexpr float kLeastFp8Run = 0x1p-60f;

// They lie in one piece of memory that is aligned to 16 bytes.
struct Fp8Rows {
  // Of each row, however many there are.
  static constexpr std::int64_t most_row_bytes(int inputs) {
    return ceil_div(inputs, kBrickInputs) * (kBrickInputs + 16);
  }

  Fp8Rows() = default;
  constexpr Fp8Rows(const void* memory, int row_count, int inputs)
      : codes(static_cast<std::uint8_t*>(const_cast<void*>(memory))),
        rows(row_count),
        runs(ceil_div(inputs, kBrickInputs)) {}

  constexpr int row_bytes() const { return runs * kBrickInputs; }

  // [run][scale_stride()], after the codes.
  __host__ __device__ float* scales() const {
    return reinterpret_cast<float*>(codes + std::int64_t{rows} * row_bytes());
  }
  constexpr int scale_stride() const { return round_up(rows, 4); }

  std::uint8_t* codes = nullptr;  // [row][row_bytes()], with zeros after the last input.
  int rows = 0;
  int runs = 0;
};

// `in` is [rows][inputs] of a 16-bit type, and `inputs` a multiple of kRowUnit.
[[nodiscard]] cudaError_t round_to_fp8(ElementType type, const void* in, int rows, int inputs, void* out,
                                       Queue queue);

}  // namespace quire::cuda
