// What all the kernels share: element types, wide loads and reductions in a fixed order.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "kernels/activation.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/element.h"

namespace quire::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

// Calls `function` with a value of the device's type for `type`, which is a 16-bit one.
template <typename Function>
auto with_half_type(ElementType type, Function function) {
  return type == ElementType::kBFloat16 ? function(__nv_bfloat16{}) : function(__half{});
}

template <typename Function>
auto with_any_type(ElementType type, Function function) {
  return type == ElementType::kFloat32 ? function(float{}) : with_half_type(type, function);
}

// Shows the compiler that a whole warp has one value, which can then leave the threads' own registers.
__device__ inline int uniform(int value) { return __shfl_sync(kWholeWarp, value, 0); }

// Neighbouring elements that are loaded and stored together, up to 16 bytes at a time.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T elements[kCount];

  static __device__ Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  __device__ void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
  __device__ float operator[](int index) const { return static_cast<float>(elements[index]); }
  __device__ void set(int index, float value) { elements[index] = static_cast<T>(value); }
};

// value * sigmoid(x).
__device__ inline float times_sigmoid(float value, float x) { return __fdividef(value, 1 + __expf(-x)); }

// The comparisons keep a NaN, which fminf would drop.
__device__ inline float activate(const Activation& activation, float gate, float up) {
  const float g = gate > activation.limit ? activation.limit : gate;
  const float u = fabsf(up) > activation.limit ? copysignf(activation.limit, up) : up;
  return times_sigmoid(g, g * fmaf(activation.cubic * g, g, activation.slope)) * (u + activation.up_offset);
}

__device__ inline float largest_in_warp(float value) {
  for (int step = kWarpThreads / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  return value;
}

__device__ inline float sum_warp(float value) {
  for (int step = kWarpThreads / 2; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

// Gives every thread of a block the sum of all their values, always added in the same order.
template <int kThreads>
__device__ float sum_block(float value) {
  constexpr int kWarps = kThreads / kWarpThreads;
  __shared__ float of_warp[kWarps];
  value = sum_warp(value);
  if (threadIdx.x % kWarpThreads == 0) of_warp[threadIdx.x / kWarpThreads] = value;
  __syncthreads();
  value = of_warp[threadIdx.x % kWarps];
  for (int step = kWarps / 2; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  __syncthreads();  // The next call writes of_warp again.
  return value;
}

}  // namespace quire::cuda
