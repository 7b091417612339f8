#include "backend/cuda/trial.h"

#include <fmt/format.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <thread>

namespace quire::cuda {
namespace {

// It waits in slices, so that a time for which the process was stopped, as by Ctrl-Z, counts for little.
void exit_unless_stopped(const std::stop_token& stop, std::string_view action) {
  constexpr int kHangSeconds = 60;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopping;
  for (int second = 0; second < kHangSeconds; ++second) {
    if (stopping.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) return;
  }
  fmt::print(stderr, "quire: CUDA failed to {}: no answer after {} s\n", action, kHangSeconds);
  std::_Exit(EXIT_FAILURE);  // The handlers that exit() runs would wait for the GPU.
}

}  // namespace

std::string failure_of(const std::function<void()>& trial, cudaStream_t stream, std::string_view action) {
  const std::jthread watch(exit_unless_stopped, action);
  try {
    trial();
    return {};
  } catch (const std::runtime_error& error) {
    cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
    check(cudaStreamSynchronize(stream), action);
    return error.what();
  }
}

}  // namespace quire::cuda
