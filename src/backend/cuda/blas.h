// GEMMs by cuBLASLt, for plain weights and with no bias or nonlinearity.
#pragma once

#include <cublasLt.h>

#include <span>
#include <vector>

#include "backend/cuda/device.h"
#include "kernels/cuda/gemm.h"

namespace quire::cuda {

inline constexpr std::int64_t kBlasWorkspaceBytes = 32 << 20;  // What cuBLAS's manual recommends for Hopper.

class Blas {
 public:
  // All on the device. A gated GEMM leaves [rows][gate | up] in `gate_and_up`, for a kernel of ours. With no
  // workspace, cuBLASLt is asked only for algorithms without split-K.
  struct Memory {
    std::span<std::byte> gate_and_up;
    ElementType gate_type = ElementType::kFloat32;
    std::span<std::byte> workspace;
  };

  explicit Blas(const Memory& memory);

  // The first `most` of the heuristic's list. There are none for a gated GEMM that the memory cannot hold.
  std::vector<cublasLtMatmulAlgo_t> algorithms(const GemmOperands& operands, int most) const;

  void multiply(const GemmOperands& operands, const cublasLtMatmulAlgo_t& algorithm,
                cudaStream_t stream) const;

 private:
  ElementType result_type(const GemmOperands& operands) const;

  Memory memory_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
};

}  // namespace quire::cuda
