// What the self-test and the tuners share as they try kernels on the GPU that they find.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "backend/cuda/device.h"

namespace quire::cuda {

class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}

  double seconds_spent() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  bool has_passed() const { return seconds_spent() >= seconds_; }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds_;
  Clock::time_point start_ = Clock::now();
};

// Runs `trial`, which launches and waits for kernels that may never have run on such a GPU. Gives the message
// that it throws, or an empty one.
//
// After a fault of the device nothing can run, so that is thrown, as "CUDA failed to ACTION: cause". And
// nothing can stop a kernel that hangs, so that prints the like and ends the process.
std::string failure_of(const std::function<void()>& trial, cudaStream_t stream, std::string_view action);

}  // namespace quire::cuda
