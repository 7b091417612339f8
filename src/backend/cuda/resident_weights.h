// A Program's weights, which can leave the GPU and come back at other addresses.
#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/weights.h"

namespace quire::cuda {

class ResidentWeights {
 public:
  // They start on the device, as zeros. The program outlives them.
  ResidentWeights(const Program& program, cudaStream_t stream);

  const DeviceWeight& operator[](WeightId id) const { return on_device_[id]; }
  std::span<const DeviceWeight> all() const { return on_device_; }

  // The two halves of a move, as in GpuBackend. If the first fails, they are as they were.
  void reserve(Residence::Weights place);
  void settle(Residence::Weights place);

 private:
  void copy_to_device();
  void copy_to_host();

  const Program* program_;
  cudaStream_t stream_;
  std::vector<DeviceWeight> on_device_;  // Empty while they are away.
  PinnedMemory on_host_;                 // End to end, if they are parked.
};

}  // namespace quire::cuda
