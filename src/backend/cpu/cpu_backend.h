#pragma once

#include <memory>

#include "backend/backend.h"

namespace quire {

class ThreadPool;

// Activations are float32, but for one case: at a dtype of bfloat16, a CPU with a bfloat16 dot instruction
// rounds the inputs of GEMMs with bfloat16 weights.
//
// Backends that take turns share a pool, as two would spin against each other.
std::unique_ptr<Backend> make_cpu_backend(Program program, const BackendOptions& options,
                                          std::shared_ptr<ThreadPool> pool);

}  // namespace quire
