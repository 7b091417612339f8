// In a tensor core's operand, four lanes share a row, and each has 4 bytes of every 16. Global memory serves
// a warp's 4-byte accesses to 8 rows as slowly as 16-byte ones, so the lanes move a run of 32 elements as 16
// bytes each, and exchange them in registers.
#pragma once

#include <cstdint>

#include "kernels/cuda/common.cuh"

namespace quire::cuda {

inline constexpr int kRunColumns = 32;

using Run = Pack<std::uint32_t, 4>;

// Pair j of lane i changes places with pair i of lane j. The whole warp calls it.
__device__ inline Run transposed(Run run) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      std::uint32_t& low = run.elements[i * 2 / distance];
      std::uint32_t& high = run.elements[i * 2 / distance + distance];
      const std::uint32_t other = __shfl_xor_sync(kWholeWarp, is_upper ? low : high, distance);
      low = is_upper ? other : low;
      high = is_upper ? high : other;
    }
  }
  return run;
}

// Calls body(run, column) for the lane's share of each run that starts within a row of `columns`, from
// `first_column` on. A row that is not whole 16 bytes is not aligned to them, and body(pair, column) then
// takes its pairs one by one.
template <int kRuns, typename Body>
__device__ void for_each_access(Run (&runs)[kRuns], int first_column, int columns, Body body) {
  const int lane_column = first_column + threadIdx.x % 4 * 8;
  if (columns % 8 == 0) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      if (const int column = lane_column + i * kRunColumns; column < columns) body(runs[i], column);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kRuns * 4; ++i) {
    if (const int column = lane_column + i / 4 * kRunColumns + i % 4 * 2; column < columns)
      body(runs[i / 4].elements[i % 4], column);
  }
}

// What lies past the row's end is left as it was.
template <typename T, int kRuns>
__device__ void load_runs(const T* row, int columns, Run (&runs)[kRuns]) {
  for_each_access(runs, 0, columns, [&]<typename Part>(Part& part, int column) {
    part = *reinterpret_cast<const Part*>(row + column);
  });
}

template <typename T, int kRuns>
__device__ void store_runs(Run (&runs)[kRuns], int first_column, int columns, T* row) {
  for_each_access(runs, first_column, columns, [&]<typename Part>(Part& part, int column) {
    *reinterpret_cast<Part*>(row + column) = part;
  });
}

}  // namespace quire::cuda
