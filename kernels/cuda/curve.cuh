#pragma once

#include <numbers>

#include "kernels/cuda/curve.h"
#include "kernels/cuda/ptx.cuh"

namespace quire::cuda {

template <int kCount>
__device__ void apply_curve(const Curve& curve, float (&values)[kCount]) {
#pragma unroll
  for (float& x : values) {
    float p = curve.p[Curve::kTerms - 1];
#pragma unroll
    for (int term = Curve::kTerms - 2; term >= 0; --term) p = fmaf(p, x * x, curve.p[term]);
    float sigmoid = 1 + power_of_two(x * -std::numbers::log2e_v<float> * p);
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(sigmoid));
    x = fmaf(fmaf(curve.gain, x, curve.offset), sigmoid, -0.5f * curve.offset);
  }
}

template <typename Inner, int kCount>
__device__ void apply_curve(const Curve& curve, Inner (&arrays)[kCount]) {
#pragma unroll
  for (Inner& array : arrays) apply_curve(curve, array);
}

}  // namespace quire::cuda
