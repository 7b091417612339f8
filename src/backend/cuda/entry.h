// All that libquire_cuda.so exports. Failures are exceptions.
#pragma once

#include "backend/cuda_loader.h"

// The caller owns the result, which for one rank is a GpuBackend.
extern "C" [[gnu::visibility("default")]] quire::Backend* quire_new_cuda_backend(
    std::span<const quire::Program> ranks, const quire::BackendOptions& options);

extern "C" [[gnu::visibility("default")]] void quire_measure_gpus(int ranks, quire::GpuMemory& least);

extern "C" [[gnu::visibility("default")]] void quire_measure_gpu_limits(quire::GpuLimits& limits);
