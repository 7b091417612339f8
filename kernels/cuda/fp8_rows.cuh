#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/fp8_rows.h"

namespace quire::cuda {

// Of two values, in the low half.
__device__ inline std::uint32_t e4m3_pair(float first, float second) {
#if __CUDA_ARCH__ >= 890
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  return pair;
#else  // Ada runs the code for sm80.
  return e4m3_bits(first) | e4m3_bits(second) << 8;
#endif
}

// A whole warp rounds one run. Each lane has the four inputs from `column` on.
template <typename T>
__device__ void store_fp8(const Pack<T, 4>& in, std::int64_t row, int column, const Fp8Rows& to) {
  // As bits, magnitudes keep their order, and NaN is the largest.
  unsigned bits = __float_as_uint(kLeastFp8Run);
  for (int i = 0; i < 4; ++i) bits = max(bits, __float_as_uint(in[i]) & 0x7FFFFFFF);
  const float largest = __uint_as_float(__reduce_max_sync(kWholeWarp, bits));
  const float gain = kLargestE4M3 / largest;
  *reinterpret_cast<std::uint32_t*>(to.codes + row * to.row_bytes() + column) =
      e4m3_pair(in[0] * gain, in[1] * gain) | e4m3_pair(in[2] * gain, in[3] * gain) << 16;
  if (column % kBrickInputs == 0) {
    to.scales()[column / kBrickInputs * to.scale_stride() + row] = largest * (1 / kLargestE4M3);
  }
}

}  // namespace quire::cuda
