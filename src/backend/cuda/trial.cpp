#include "backend/cuda/trial.h"

#include <fmt/format.h>

#include <cstdlib>
#include <stdexcept>
#include <thread>

namespace quire::cuda {

void await_trial(cudaStream_t stream, std::string_view action) {
  constexpr int kHangSeconds = 60;
  const Deadline deadline(kHangSeconds);
  // The clock is read first, so that a time for which the process was stopped is not taken for a hang.
  for (bool is_late = false; cudaStreamQuery(stream) == cudaErrorNotReady; is_late = deadline.has_passed()) {
    cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
    if (is_late) {
      fmt::print(stderr, "quire: CUDA failed to {}: no answer after {} s\n", action, kHangSeconds);
      std::_Exit(EXIT_FAILURE);  // The handlers that exit() runs would wait for the GPU.
    }
    std::this_thread::yield();
  }
  check(cudaStreamSynchronize(stream), action);
}

std::string failure_of(const std::function<void()>& trial, cudaStream_t stream, std::string_view action) {
  try {
    trial();
    return {};
  } catch (const std::runtime_error& error) {
    cudaGetLastError();
    await_trial(stream, action);
    return error.what();
  }
}

}  // namespace quire::cuda
