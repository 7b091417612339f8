#include "backend/cuda/device.h"

#include <algorithm>

#include "backend/cuda/unified_memory.h"
#include "base/error.h"
#include "base/size_text.h"

namespace quire::cuda {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

// Of the calling thread's GPU. It is 0 if CUDA cannot say, so that a message about another error can use it.
int attribute_of_gpu(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  if (cudaGetDevice(&device) == cudaSuccess) cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

int capability_of_gpu() {
  return 10 * attribute_of_gpu(cudaDevAttrComputeCapabilityMajor) +
         attribute_of_gpu(cudaDevAttrComputeCapabilityMinor);
}

// Machine code runs under any driver of its major version, but PTX needs one as new as its compiler.
std::string cause_of(cudaError_t status) {
  std::string obstacle;
  if (status == cudaErrorUnsupportedPtxVersion) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    obstacle = fmt::format(
        "its PTX from CUDA {} is newer than the driver, which supports CUDA {}: update the driver, or",
        version_text(CUDART_VERSION), version_text(driver));
  } else if (status == cudaErrorJitCompilerNotFound) {
    obstacle = "the driver's PTX compiler is missing: install libnvidia-ptxjitcompiler, or";
  } else if (status == cudaErrorJitCompilationDisabled) {
    obstacle = "the driver may not compile its PTX: unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT, or";
  } else if (status == cudaErrorNoKernelImageForDevice) {
    obstacle = "no PTX that suits it:";
  } else {
    return cudaGetErrorString(status);
  }
  return fmt::format(
      "this build has no machine code for the GPU (sm{0}), and {1} rebuild with "
      "-DCMAKE_CUDA_ARCHITECTURES={0}",
      capability_of_gpu(), obstacle);
}

[[noreturn]] void fail_for_memory(std::int64_t bytes, std::string_view purpose) {
  const MemoryInfo info = memory_info();
  throw OutOfMemory(fmt::format("out of GPU memory: {} needed for {}, and {} of {} is free", size_text(bytes),
                                purpose, size_text(info.free_bytes), size_text(info.total_bytes)));
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  const std::string message = fmt::format("CUDA failed to {}: {}", action, cause_of(status));
  if (status != cudaErrorMemoryAllocation) fail("{}", message);
  cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
  throw OutOfMemory(message);
}

int count_devices() {
  // Later calls give one error for no driver and for an old one. Any driver of our major version will do.
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "find the driver");
  if (driver == 0) fail("CUDA cannot start: no NVIDIA driver is installed (or use --device cpu)");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    fail("the NVIDIA driver supports CUDA {}, and this build needs CUDA {}: update it, or use --device cpu",
         version_text(driver), CUDART_VERSION / 1000);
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
          static_cast<int>(properties.sharedMemPerBlockOptin),
          properties.major == 8 && properties.minor == 9};
}

bool shares_host_memory() { return attribute_of_gpu(cudaDevAttrIntegrated) != 0; }

MemoryInfo memory_info() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
  if (shares_host_memory()) {
    static const UnifiedMemory unified;
    free = std::min<std::size_t>(unified.free_bytes(), total);
  }
  return {static_cast<std::int64_t>(free), static_cast<std::int64_t>(total)};
}

Stream make_stream(StreamPriority priority) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "create a stream");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == StreamPriority::kUrgent ? greatest : least),
        "create a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return Event(event);
}

DeviceMemory allocate_device(std::int64_t bytes, std::string_view purpose) {
  // There the driver would take what the host needs to live, and can hang the machine.
  if (shares_host_memory() && bytes > memory_info().free_bytes) fail_for_memory(bytes, purpose);
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
    fail_for_memory(bytes, purpose);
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
