// The attention library's operations (kernels/operator.h) on the CPU.
#pragma once

#include <cstddef>

#include "kernels/cpu/thread_pool.h"
#include "kernels/operator.h"

namespace quire::cpu {

// These look at no pointer, not even to see whether it is null, and at no stride.
std::size_t workspace_bytes(const op::Paged& paged, int threads);
std::size_t workspace_bytes(const op::Fused& fused, int threads);
std::size_t workspace_bytes(const op::Dense& dense, int threads);

// `workspace` has workspace_bytes() for the pool's threads, and is aligned to op::kWorkspaceAlignment.
void run(const op::Paged& paged, std::byte* workspace, ThreadPool& pool);
void run(const op::Fused& fused, std::byte* workspace, ThreadPool& pool);
void run(const op::Dense& dense, std::byte* workspace, ThreadPool& pool);

}  // namespace quire::cpu
