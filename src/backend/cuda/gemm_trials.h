// Checks and times GEMM kernels at a model's shapes.
#pragma once

#include <span>

#include "backend/cuda/gemm_kernels.h"

namespace quire::cuda {

class GemmTrials {
 public:
  // The device memory that it takes, for any GEMM up to these in size.
  static std::int64_t bytes_for(std::span<const GemmOperands> largest);

  GemmTrials(std::span<const GemmOperands> largest, Queue queue);

  // These three wait for the device. The first makes random operands of this shape, and has `portable` give
  // the wanted result. A quantized weight is the shape's own, as random bytes would not be sound scales.
  void begin(const GemmOperands& shape, const GemmKernel& portable);
  bool gives_wanted_bits(const GemmKernel& kernel) const;

  // Of one GEMM among others that follow each other. They take turns with the model's own `weights`, so that
  // L2 cannot hold them.
  double seconds_of(const GemmKernel& kernel, std::span<const void* const> weights) const;

 private:
  Queue queue_;
  DeviceMemory in_, weight_, wanted_, found_, differs_;
  GemmOperands operands_;
};

}  // namespace quire::cuda
