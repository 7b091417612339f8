#pragma once

#include "backend/backend.h"
#include "backend/cuda_loader.h"

struct CUstream_st;  // What a cudaStream_t points to. The loader is built without CUDA's headers.

namespace quire::cuda {

// All its work is on one stream, where a benchmark can time it by events.
class StreamBackend : public Backend {
 public:
  virtual CUstream_st* stream() const = 0;
};

}  // namespace quire::cuda

// All that libquire_cuda.so exports. Failures are exceptions.

// The caller owns the result, which for one rank is a StreamBackend.
extern "C" [[gnu::visibility("default")]] quire::Backend* quire_new_cuda_backend(
    const quire::BackendSpec& spec);

extern "C" [[gnu::visibility("default")]] void quire_measure_gpus(int ranks, quire::GpuMemory& least);

extern "C" [[gnu::visibility("default")]] void quire_measure_gpu_limits(quire::GpuLimits& limits);

// `backend` is a StreamBackend. The caller owns the result.
extern "C" [[gnu::visibility("default")]] quire::LapClock* quire_new_event_clock(
    const quire::Backend& backend);
