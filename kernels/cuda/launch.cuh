// Launching a kernel, and the rules for one that may overlap the kernel ahead of it (see queue.h):
//   1. Some thread of every grid calls wait_for_previous_kernel(), even with no work. Otherwise the next
//      kernel's wait would not cover the kernels before this one.
//   2. Until it has, a thread stores nothing, and loads only weights and what the host uploaded. It does so
//      in a call whose name ends in _ahead, by which tests/kernels/cuda/test_machine_code.py knows such
//      loads.
//   3. What an earlier kernel wrote is never read by __ldg or through __restrict__, which let the compiler
//      hoist a load above the wait.
// A simulator that runs one kernel at a time cannot see a late wait, which is why that test reads the code.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/queue.h"

namespace quire::cuda {

// Both do nothing in an ordinary launch. The instruction exists from this PTX version on.
inline constexpr int kFirstPtxWithOverlap = 90;

// The next kernel may start once every block has called this or ended.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <typename T>
__device__ T load_ahead(const T* from) {
  return *from;
}

// Both are multiples of 16. A GPU that cannot overlap kernels has no use for it.
__device__ inline void prefetch_to_l2([[maybe_unused]] const void* from, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  Queue queue = nullptr;
  int shared_bytes = 0;
  int most_shared_bytes = shared_bytes;  // In any launch of the kernel.
  int cluster_blocks = 1;
};

// A launch as the runtime wants it. `config` points into this object.
class LaunchConfig {
 public:
  template <typename Kernel>
  LaunchConfig(Kernel* kernel, const LaunchShape& shape)
      : config{.gridDim = shape.grid,
               .blockDim = dim3(shape.threads),
               .dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes),
               .stream = shape.queue.stream,
               .attrs = attributes_} {
    cudaFuncAttributes built{};
    if (shape.queue.overlaps) status = cudaFuncGetAttributes(&built, kernel);
    if (built.ptxVersion >= kFirstPtxWithOverlap) {
      add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
      // Two kernels share a multiprocessor only if they divide its L1 cache and shared memory alike.
      add(cudaLaunchAttributePreferredSharedMemoryCarveout).sharedMemCarveout =
          cudaSharedmemCarveoutMaxShared;
    }
    if (shape.cluster_blocks > 1) {
      add(cudaLaunchAttributeClusterDimension).clusterDim = {static_cast<unsigned>(shape.cluster_blocks), 1,
                                                             1};
    }
    if (status == cudaSuccess && shape.shared_bytes > 0) {
      status =
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.most_shared_bytes);
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  cudaLaunchConfig_t config;
  cudaError_t status = cudaSuccess;

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    cudaLaunchAttribute& attribute = attributes_[config.numAttrs++];
    attribute.id = id;
    return attribute.val;
  }

  cudaLaunchAttribute attributes_[3] = {};
};

// An empty grid does nothing.
template <typename... Parameters, typename... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), const LaunchShape& shape, Arguments... arguments) {
  if (shape.grid.x == 0) return cudaSuccess;
  const LaunchConfig ready(kernel, shape);
  return ready.status == cudaSuccess ? cudaLaunchKernelEx(&ready.config, kernel, arguments...) : ready.status;
}

}  // namespace quire::cuda
