// What op::Experts is for the kernels.
#pragma once

#include <span>

#include "backend/cuda/weights.h"
#include "kernels/cuda/experts.h"

namespace quire::cuda {

// With no pointers, which is enough for a plan and for the size of the scratch memory.
ExpertsOperands shape_of_experts(const Program& program, const op::Experts& op, int rows, Fp8Arithmetic fp8);

// `weights` is by WeightId.
ExpertsOperands with_weights(ExpertsOperands shape, const op::Experts& op,
                             std::span<const DeviceWeight> weights);

// A sum that the kernels of a stream add to.
class DeviceCounter {
 public:
  explicit DeviceCounter(cudaStream_t stream);

  std::uint64_t* address() const { return as<std::uint64_t>(memory_); }

  // Waits for the stream, and starts again from 0.
  std::int64_t take();

 private:
  void clear();

  cudaStream_t stream_;
  DeviceMemory memory_;
};

}  // namespace quire::cuda
