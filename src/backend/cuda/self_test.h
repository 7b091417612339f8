// Proves the kernels on the GPU that Quire finds, before anything is loaded. It runs attention, a GEMM and
// sampling at the model's shapes against kernels/reference, and compares one row's bits between batch sizes
// and between prefill and decode. Its inputs are fixed, so its verdict depends on no timing.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/device.h"
#include "kernels/cuda/gemm.h"

namespace quire::cuda {

// Those that the GPU has, the options allow, and the test has passed.
struct FastPaths {
  bool wgmma_attention = false;
  bool wgmma_gemm = false;
  bool overlap = false;                      // Programmatic dependent launch.
  Fp8Arithmetic fp8 = Fp8Arithmetic::kNone;  // Only if some weight suits it.
};

// A fast path that fails is dropped with a warning, unless the options name it. Any other failure is thrown.
FastPaths run_self_test(const Program& program, const BackendOptions& options, const DeviceInfo& device,
                        cudaStream_t stream);

}  // namespace quire::cuda
