// Arrays that are laid end to end in pinned memory, and sent to the same places on the device in one copy.
#pragma once

#include <algorithm>
#include <span>

#include "backend/cuda/device.h"
#include "base/error.h"

namespace quire::cuda {

class Packet {
 public:
  // Of each array. The capacity must allow for that.
  static constexpr std::size_t kAlignment = 16;

  Packet(std::size_t capacity_bytes, std::string_view purpose)
      : capacity_bytes_(capacity_bytes),
        host_(allocate_pinned(capacity_bytes)),
        device_(allocate_device(capacity_bytes, purpose)),
        sent_(make_event()) {}

  // Waits until the last copy has left the host.
  void clear() {
    check(cudaEventSynchronize(sent_.get()), "run a step");
    used_bytes_ = 0;
  }

  // The array in pinned memory, continued with default elements up to `least_size`.
  template <typename T>
  std::span<T> append(std::span<const T> array, std::size_t least_size = 0) {
    const std::size_t offset = (used_bytes_ + kAlignment - 1) / kAlignment * kAlignment;
    const std::span packed(reinterpret_cast<T*>(host_.get() + offset), std::max(array.size(), least_size));
    used_bytes_ = offset + packed.size_bytes();
    if (used_bytes_ > capacity_bytes_) fail("a step is larger than the CUDA backend was set up for");
    std::fill(std::ranges::copy(array, packed.begin()).out, packed.end(), T{});
    return packed;
  }

  template <typename T>
  std::span<T> on_device(std::span<T> packed) const {
    return {reinterpret_cast<T*>(device_.get() + (std::as_bytes(packed).data() - host_.get())),
            packed.size()};
  }

  // All of the device's memory as one array, and where a packed one starts in that.
  template <typename T>
  std::span<const T> whole() const {
    return {as<T>(device_), capacity_bytes_ / sizeof(T)};
  }
  template <typename T>
  int index_in_whole(std::span<T> packed) const {
    return static_cast<int>(packed.data() - as<T>(host_));
  }

  // Starts the copy, and gives the event at its end.
  cudaEvent_t send(cudaStream_t stream) {
    check(cudaMemcpyAsync(device_.get(), host_.get(), used_bytes_, cudaMemcpyHostToDevice, stream),
          "send a step's inputs");
    check(cudaEventRecord(sent_.get(), stream), "send a step's inputs");
    return sent_.get();
  }

 private:
  std::size_t capacity_bytes_;
  PinnedMemory host_;
  DeviceMemory device_;
  Event sent_;
  std::size_t used_bytes_ = 0;
};

}  // namespace quire::cuda
