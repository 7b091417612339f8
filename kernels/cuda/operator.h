// The attention library's operations (kernels/operator.h) on CUDA.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "kernels/operator.h"

namespace quire::cuda {

// These look at no pointer, not even to see whether it is null, and at no stride. They call nothing of
// CUDA's.
std::size_t workspace_bytes(const op::Paged& paged);
std::size_t workspace_bytes(const op::Fused& fused);
std::size_t workspace_bytes(const op::Dense& dense);

struct OperatorContext {
  std::byte* workspace = nullptr;  // workspace_bytes() of it, aligned to op::kWorkspaceAlignment.
  std::int32_t* status = nullptr;  // May be null. Faults are ORed into it, and it is never cleared.
  cudaStream_t stream = nullptr;
};

// The operands' device is current. The launches depend on no memory's contents, so a graph may capture them.
[[nodiscard]] cudaError_t run(const op::Paged& paged, const OperatorContext& context);
[[nodiscard]] cudaError_t run(const op::Fused& fused, const OperatorContext& context);
[[nodiscard]] cudaError_t run(const op::Dense& dense, const OperatorContext& context);

}  // namespace quire::cuda
