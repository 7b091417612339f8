// For trying kernels on the GPU that Quire finds: their inputs, and a comparison of their results.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/element.h"

namespace quire::cuda {

// Fills [lines][inputs] of a 16-bit type with random values of many sizes, for a GEMM's `in` or its weight.
// Some lines are subnormal in float16.
//
// Two orders of summation differ by about a millionth, which a 16-bit result hides in all but one of
// thousands of sums. So the second half of a line of `in` is minus its first, and that of every other line of
// the weight, on average, is a copy of its first. Those sums cancel, and their rounding errors are the whole
// result.
enum class GemmOperand { kIn, kWeight };
[[nodiscard]] cudaError_t fill_random(GemmOperand operand, ElementType type, int lines, int inputs, void* out,
                                      cudaStream_t stream);

// Sets `flag` to 1 if the arrays differ, and otherwise leaves it. They are whole 16-byte packs.
[[nodiscard]] cudaError_t flag_differences(const void* a, const void* b, std::int64_t bytes, int* flag,
                                           cudaStream_t stream);

// Whether a Queue that overlaps has any effect, with this build on this GPU.
bool kernels_can_overlap();

}  // namespace quire::cuda
