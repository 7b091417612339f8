#include "backend/cuda/device.h"

#include "base/error.h"
#include "base/size_text.h"

namespace quire::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) fail("CUDA failed to {}: {}", action, cudaGetErrorString(status));
}

int count_devices() {
  // Later calls give one error for no driver and for an old one. Any driver of our major version will do.
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "find the driver");
  if (driver == 0) fail("CUDA cannot start: no NVIDIA driver is installed (or use --device cpu)");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    fail(
        "the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}: update it, or use --device cpu",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  int devices = 0;
  check(cudaGetDeviceCount(&devices), "find a GPU");
  return devices;
}

DeviceInfo open_device(int index) {
  count_devices();  // For its messages.
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  const std::string name = fmt::format("{}, sm{}{}", properties.name, properties.major, properties.minor);
  if (properties.major < 8) {
    fail("the GPU ({}) is too old: CUDA needs sm80 (Ampere) or later; use --device cpu", name);
  }
  check(cudaSetDevice(index), "start on the GPU");
  return {name, properties.major == 9, properties.multiProcessorCount,
          static_cast<int>(properties.sharedMemPerBlockOptin)};
}

MemoryInfo memory_info() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
  return {static_cast<std::int64_t>(free), static_cast<std::int64_t>(total)};
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

DeviceMemory allocate_device(std::int64_t bytes, std::string_view purpose) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
    const MemoryInfo info = memory_info();
    fail("out of GPU memory: {} needed for {}, and {} of {} is free", size_text(bytes), purpose,
         size_text(info.free_bytes), size_text(info.total_bytes));
  }
  check(status, "allocate memory");
  return DeviceMemory(static_cast<std::byte*>(memory));
}

PinnedMemory allocate_pinned(std::int64_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), fmt::format("pin {} of host memory", size_text(bytes)));
  return PinnedMemory(static_cast<std::byte*>(memory));
}

}  // namespace quire::cuda
