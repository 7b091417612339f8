// The kernels that can run a GEMM on this GPU. All are meant to give the same bits.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/blas.h"
#include "kernels/cuda/gemm_fp8.h"

namespace quire::cuda {

struct GemmKernel {
  enum class Family { kPortable, kWgmma, kCublasLt, kFp8 };

  Family family = Family::kPortable;
  std::string name;  // Stands for the same kernel in every run of one build.
  std::function<void(const GemmOperands&, Queue)> run;
};

// `tile` is one of fp8_tiles(), and `blocks` of it are resident at once.
GemmKernel fp8_kernel(const Fp8Tile& tile, int blocks);

// The portable tile that is likeliest to be fastest, or in FP8, such a tile of that arithmetic.
GemmKernel untuned_kernel(const GemmOperands& operands, const DeviceInfo& device);

// The first `most` by their estimated cost. There are none for a GEMM that wgmma cannot take.
std::vector<GemmKernel> wgmma_kernels(const GemmOperands& operands, const DeviceInfo& device, int most);

// Those that are worth timing for a GEMM.
class GemmCandidates {
 public:
  // With `scratch` on the device, cuBLASLt takes part. It starts only when it is first asked.
  GemmCandidates(DeviceInfo device, bool with_wgmma, std::optional<std::span<std::byte>> scratch)
      : device_(std::move(device)), with_wgmma_(with_wgmma), scratch_(scratch) {}

  // The first is the untuned one, and the likeliest to beat it comes next. Each serves any row count.
  std::vector<GemmKernel> own(const GemmOperands& operands) const;

  // These serve operands.rows alone, and must not outlive this object.
  std::vector<GemmKernel> of_cublaslt(const GemmOperands& operands);

  bool has_wgmma() const { return with_wgmma_; }
  void drop_wgmma() { with_wgmma_ = false; }

 private:
  DeviceInfo device_;
  bool with_wgmma_;
  std::optional<std::span<std::byte>> scratch_;
  std::optional<Blas> blas_;
};

}  // namespace quire::cuda
