// The most that a GPU can read and multiply in a second.
#include <algorithm>
#include <chrono>

#include "backend/cuda/blas.h"
#include "backend/cuda/entry.h"
#include "backend/cuda/graph_timer.h"
#include "base/error.h"
#include "kernels/cuda/peak.h"

namespace quire::cuda {
namespace {

constexpr int kRounds = 5;
constexpr std::int64_t kMostReadBytes = std::int64_t{2} << 30;  // Forty times an H100's L2.
constexpr std::int64_t kLeastGemmSize = 128;
constexpr std::int64_t kMostGemmSize = 8192;
constexpr double kLongRunSeconds = 0.02;
// Reading is a sixth slower for a while after tens of gigabytes have been freed, so the best of this time
// counts.
constexpr std::chrono::milliseconds kReadingTime{400};
constexpr std::string_view kPurpose = "measuring the GPU's limits";

struct Trial {
  double work = 0;
  double seconds = 0;
};

// The rate at the largest size, where caches and launches matter least. A slow device stops at a smaller one.
template <typename TryAt>
double rate_up_to(std::int64_t size, std::int64_t most, const TryAt& try_at) {
  Trial trial = try_at(size);
  while (2 * size <= most && trial.seconds < kLongRunSeconds) trial = try_at(size *= 2);
  return trial.work / trial.seconds;
}

DeviceMemory random_array(std::int64_t bytes, std::uint64_t seed, cudaStream_t stream) {
  DeviceMemory array = allocate_device(bytes, kPurpose);
  check(fill_random(array.get(), bytes / bytes_of(ElementType::kBFloat16), seed, stream), "fill an array");
  return array;
}

Trial try_reading(std::int64_t bytes, cudaStream_t stream) {
  const DeviceMemory memory = random_array(bytes, 0, stream);
  const DeviceMemory digests = allocate_device(bytes / kReadBlockBytes * sizeof(std::uint32_t), kPurpose);
  const auto read = [&](int) {
    check(read_memory(memory.get(), bytes, as<std::uint32_t>(digests), stream), "read memory");
  };
  return {static_cast<double>(bytes), GraphTimer(stream, kRounds).per_call(1, read)};
}

// cuBLASLt has each generation's fastest instruction. A loop of our own would understate all but Ampere.
double gemm_rate(cudaStream_t stream) {
  const DeviceMemory workspace = allocate_device(kBlasWorkspaceBytes, kPurpose);
  const Blas blas({.workspace = {workspace.get(), kBlasWorkspaceBytes}});
  return rate_up_to(kLeastGemmSize, kMostGemmSize, [&](std::int64_t size) {
    const std::int64_t bytes = size * size * bytes_of(ElementType::kBFloat16);
    const DeviceMemory in = random_array(bytes, 1, stream);
    const DeviceMemory weight = random_array(bytes, 2, stream);
    const DeviceMemory out = allocate_device(bytes, kPurpose);
    const int side = static_cast<int>(size);
    const GemmOperands gemm{.output = GemmOutput::kRounded,
                            .rows = side,
                            .outputs = side,
                            .inputs = side,
                            .in = in.get(),
                            .weight = weight.get(),
                            .out = out.get()};
    const auto algorithms = blas.algorithms(gemm, 1);
    if (algorithms.empty()) fail("cuBLAS has no algorithm for {}", kPurpose);
    const auto multiply = [&](int) { blas.multiply(gemm, algorithms.front(), stream); };
    return Trial{2.0 * side * side * side, GraphTimer(stream, kRounds).per_call(1, multiply)};
  });
}

}  // namespace
}  // namespace quire::cuda

void quire_measure_gpu_limits(quire::GpuLimits& limits) {
  using namespace quire::cuda;
  limits.name = open_device().name;
  const Stream stream = make_stream();
  // The GEMMs come first, and raise the clocks.
  limits.float_operations = gemm_rate(stream.get());
  const auto end = std::chrono::steady_clock::now() + kReadingTime;
  while (std::chrono::steady_clock::now() < end) {
    const double rate = rate_up_to(kReadBlockBytes, std::min(kMostReadBytes, memory_info().free_bytes / 2),
                                   [&](std::int64_t bytes) { return try_reading(bytes, stream.get()); });
    limits.read_bytes = std::max(limits.read_bytes, rate);
  }
}
