#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/peers.h"

namespace quire::cuda {

// On one GPU. With `peers` it is one rank, which stays on that rank's thread: `spec` then has its own heads
// and MLP columns but the whole vocabulary, weights come already cut, and only the first rank has results.
std::unique_ptr<Backend> make_gpu_backend(const BackendSpec& spec, std::unique_ptr<Peers> peers = nullptr);

// On spec.ranks GPUs.
std::unique_ptr<Backend> make_parallel_backend(const BackendSpec& spec);

}  // namespace quire::cuda
