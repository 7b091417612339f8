// Where a step's activations are rounded for the GEMMs in FP8. One buffer serves them all in turn.
#pragma once

#include <set>

#include "backend/cuda/device.h"
#include "backend/program.h"
#include "kernels/cuda/gemm.h"

namespace quire::cuda {

class Fp8Inputs {
 public:
  // Ops are known by their addresses, so the program outlives it.
  Fp8Inputs(const Program& program, Fp8Arithmetic arithmetic, int most_rows);

  // Where the norm must also leave its result, for the GEMM after it. Otherwise null.
  void* target_of(const op::Norm& op) const { return fused_.contains(&op) ? memory_.get() : nullptr; }

  // If the GEMM is in FP8, points it to its rounded input. That is made now, unless the op before `op` has
  // left it. The LM head has no op.
  void prepare(GemmOperands& gemm, const op::Linear* op, Queue queue) const;

 private:
  std::set<const void*> fused_;  // The norms that round, and the GEMMs that need not.
  DeviceMemory memory_;
};

}  // namespace quire::cuda
