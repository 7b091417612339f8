// The CUDA backend lives in libquire_cuda.so, which is loaded only when it is wanted, so that one build
// also starts on a machine without CUDA.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "backend/backend.h"

namespace quire {

// Whether the machine shows an NVIDIA device to this process, even if CUDA cannot start on it.
bool has_nvidia_device();

// The least of the GPUs that were measured.
struct GpuMemory {
  std::int64_t free_bytes = 0;
  std::int64_t total_bytes = 0;
  int visible_gpus = 1;
};

// The most that a GPU can do in a second. A multiply-add is two operations.
struct GpuLimits {
  std::string name;
  double read_bytes = 0;        // From its memory.
  double float_operations = 0;  // On tensor cores, in bfloat16.
};

// Each fails with the cause: not built, libraries missing, no driver, a driver or a GPU that is too old, or
// fewer GPUs than ranks.
std::unique_ptr<Backend> make_cuda_backend(std::span<const Program> ranks, const BackendOptions& options);
GpuMemory gpu_memory(int ranks);
GpuLimits measure_gpu_limits();  // Of the first GPU. It takes up to 2 GiB there meanwhile.

}  // namespace quire
