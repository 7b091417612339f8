#pragma once

#include <cuda_runtime_api.h>

namespace quire::cuda {

// A stream, and whether a kernel on it may start before the one ahead of it has ended: a programmatic
// dependent launch. Only functions whose kernels keep the rules of launch.cuh take one.
struct Queue {
  Queue(cudaStream_t on, bool overlapping = false) : stream(on), overlaps(overlapping) {}

  cudaStream_t stream;
  bool overlaps;
};

}  // namespace quire::cuda
