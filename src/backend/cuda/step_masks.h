#pragma once

#include "backend/batch.h"
#include "backend/cuda/device.h"

namespace quire::cuda {

// Carries masks to the device. They are made while the layers run, so they come after a step's other inputs.
class StepMasks {
 public:
  StepMasks(int most_rows, int vocab_size, cudaStream_t stream);

  // Starts the copy for `rows` samples from `first` on, and returns the number of their first mask. If the
  // step has sent masks before, this waits for the device.
  int send(const Batch& batch, int first, int rows);

  const MaskWord* on_device() const { return as<MaskWord>(device_); }

 private:
  std::size_t words_;  // Of one mask.
  cudaStream_t stream_;
  PinnedMemory host_;
  DeviceMemory device_;
};

}  // namespace quire::cuda
