#pragma once

#include <chrono>
#include <memory>

#include "backend/backend.h"

namespace quire {

// Weights keep their type and activations are float32, but for one case: at bfloat16 precision, a CPU
// with a bfloat16 dot instruction rounds the inputs of products with bfloat16 weights.
//
// `sibling` is a CPU backend with as many threads, which takes turns with this one. They share those threads,
// as two sets would spin against each other.
//
// Backend::sample is two kernels in one call, so the second one's time is added to `sampling_time`, if set.
std::unique_ptr<Backend> make_cpu_backend(const BackendSpec& spec, const Backend* sibling = nullptr,
                                          std::chrono::nanoseconds* sampling_time = nullptr);

// Passes its calls on to a CPU backend, and may stand for it as a sibling.
class CpuBackendWrapper : public Backend {
 public:
  virtual const Backend& inner() const = 0;
};

}  // namespace quire
