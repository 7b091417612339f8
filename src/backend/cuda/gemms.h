// Matrix products, by Quire's kernels or by cuBLASLt.
#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/cuda/device.h"
#include "backend/cuda/weights.h"

namespace quire::cuda {

// `in` [rows][weight.columns] and a plain weight have the spec's precision. A product allocates no device
// memory and never waits for its stream, so a graph can capture it. With no rows it does nothing.
class Gemms {
 public:
  virtual ~Gemms() = default;

  // What decides the bits of a result.
  virtual std::string description() const = 0;

  // Comes before a weight's first product.
  virtual void prepare(const DeviceWeight& weight) = 0;

  // out [rows][weight.rows] = in * transpose(weight). `out_type` is the precision or float32.
  virtual void multiply(const void* in, int rows, const DeviceWeight& weight, ElementType out_type,
                        void* out) = 0;

  // out [rows][padded(mlp_size)] = silu(in * transpose(gate)) * (in * transpose(up)), in the precision.
  virtual void multiply_gated(const void* in, int rows, const DeviceWeight& gate_and_up, void* out) = 0;
};

// Reads the spec's precision, and for multiply_gated its max_step_rows and mlp_size.
//
//   matmul_backend   deterministic      not deterministic
//   kAuto            Quire's kernels    free cuBLASLt
//   kQuire           Quire's kernels    Quire's kernels
//   kCublasLt        pinned cuBLASLt    free cuBLASLt
//
// With quantized weights, kAuto is always Quire's kernels, and kCublasLt fails in prepare().
std::unique_ptr<Gemms> make_gemms(const BackendSpec& spec, const DeviceInfo& device, cudaStream_t stream);

}  // namespace quire::cuda
