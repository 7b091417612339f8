// A backend's GEMMs, and the choice of their kernels.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "backend/backend.h"
#include "backend/cuda/device.h"
#include "backend/cuda/self_test.h"
#include "kernels/cuda/gemm.h"

namespace quire::cuda {

class Gemms {
 public:
  virtual ~Gemms() = default;

  // What decides the bits of a result, and what decides only its speed.
  virtual std::string description() const = 0;
  virtual std::string choices() const = 0;

  // `gemms` are those of a step, each with its weight and the most rows that it can have. Others still run.
  virtual void tune(std::span<const GemmOperands> gemms, double seconds) = 0;

  // Whether the self-test and tuning have left the wgmma kernel in use.
  virtual bool trusts_wgmma() const = 0;

  // Allocates no device memory and never waits, so a graph can capture it. With no rows it does nothing.
  // `in` and `out` have room for `most_rows`, and those of `out` beyond operands.rows may be overwritten.
  virtual void multiply(const GemmOperands& operands, int most_rows, Queue queue) = 0;
};

// They are batch-invariant, unless the options give that up and allow cuBLASLt, which then chooses freely.
// `scratch` is device memory that a GEMM may overwrite.
std::unique_ptr<Gemms> make_gemms(const Program& program, const BackendOptions& options,
                                  const DeviceInfo& device, const FastPaths& fast,
                                  std::span<std::byte> scratch, cudaStream_t stream);

}  // namespace quire::cuda
