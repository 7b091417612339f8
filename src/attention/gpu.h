// The front's way to CUDA. A build without CUDA has no_gpu.cpp instead of gpu.cpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <variant>

#include "attention/tensor.h"
#include "kernels/operator.h"

namespace quire::attention::gpu {

using Operation = std::variant<op::Paged, op::Fused, op::Dense>;

std::size_t workspace_bytes(const Operation& operation);

// Refuses a tensor that is not on the GPU that holds the output, and launches the operation there.
void run(const Operation& operation, const Tensors& tensors, std::byte* workspace,
         const quire_context& context);

// Waits for the context's stream. Gives 0 if there is no status word.
std::int32_t read_status_word(const quire_context& context);

// Zeroed memory on the current GPU, which is taken and given back in the stream's order.
std::shared_ptr<void> allocate_zeroed(std::size_t bytes, void* stream);

}  // namespace quire::attention::gpu
