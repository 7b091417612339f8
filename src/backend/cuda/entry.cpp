#include "backend/cuda/entry.h"

#include <algorithm>

#include "backend/cuda/gpu_backend.h"
#include "base/error.h"

quire::Backend* quire_new_cuda_backend(std::span<const quire::Program> ranks,
                                       const quire::BackendOptions& options) {
  using namespace quire::cuda;
  if (ranks.size() > 1) return make_parallel_backend(ranks, options).release();
  return make_gpu_backend(ranks.front(), options).release();
}

void quire_measure_gpus(int ranks, quire::GpuMemory& least) {
  using namespace quire::cuda;
  least = {INT64_MAX, INT64_MAX, count_devices()};
  if (ranks > 1) {
    if (ranks > least.visible_gpus) {
      quire::fail("--tensor-parallel-size is {}, but CUDA shows only {} GPU(s): see CUDA_VISIBLE_DEVICES",
                  ranks, least.visible_gpus);
    }
    nccl();
  }
  for (int rank = ranks - 1; rank >= 0; --rank) {  // The first GPU stays this thread's.
    open_device(rank);
    const auto [free, total] = memory_info();
    least.free_bytes = std::min(least.free_bytes, free);
    least.total_bytes = std::min(least.total_bytes, total);
  }
}
