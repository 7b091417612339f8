// The GPU, and owners for what the CUDA runtime hands out.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace quire::cuda {

// Of the GPU or the host. Unlike after most of CUDA's errors, the GPU can still be used.
class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Fails with "CUDA failed to ACTION: cause", and with the remedy if the build has no code that the GPU can
// run.
void check(cudaError_t status, std::string_view action);

struct DeviceInfo {
  std::string name;  // With the compute capability.
  bool is_hopper = false;
  int multiprocessors = 0;
  int max_shared_bytes = 0;  // Of one block.
  bool is_ada = false;
};

// The visible ones. Fails if there is no driver or no GPU, or if the driver is too old.
int count_devices();

// Starts CUDA on a visible GPU, which becomes the calling thread's. Fails also if that is too old.
DeviceInfo open_device(int index = 0);

struct MemoryInfo {
  std::int64_t free_bytes = 0;
  std::int64_t total_bytes = 0;
};

// Whether the calling thread's GPU is an integrated one, such as GB10.
bool shares_host_memory();

// Of the calling thread's GPU. What is free on an integrated one is as UnifiedMemory says.
MemoryInfo memory_info();

// Calls a C function that destroys a handle, and drops its status, as nothing could be done about it.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { static_cast<void>(kDestroy(handle)); }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = Owned<std::byte*, cudaFree>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;

// Where blocks of both wait for room, those of an urgent stream start first.
enum class StreamPriority { kBackground, kUrgent };

Stream make_stream(StreamPriority priority = StreamPriority::kUrgent);
Event make_event();  // Without a time.

// The memory is not cleared. Running out fails with `purpose` and the sizes.
DeviceMemory allocate_device(std::int64_t bytes, std::string_view purpose);
PinnedMemory allocate_pinned(std::int64_t bytes);

template <typename T, typename Memory>
T* as(const Memory& memory) {
  return reinterpret_cast<T*>(memory.get());
}

}  // namespace quire::cuda
