// The recurrent state of a Program's GatedDelta ops on one GPU: [slot][layer].
#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/device.h"

namespace quire::cuda {

class StateSlots {
 public:
  StateSlots(const Program& program, const BackendOptions& options);

  std::int64_t slot_bytes() const { return slot_bytes_; }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }  // That a layer needs in the largest step.

  // The last starts as zeros, for trial steps to start from.
  void allocate(int slots, cudaStream_t stream);
  void free() { memory_.reset(); }

  // Null until they are allocated, as steps are recorded before that too.
  std::byte* first_slot(int layer) const { return memory_ ? memory_.get() + layer_starts_[layer] : nullptr; }

 private:
  std::vector<std::int64_t> layer_starts_;  // In a slot.
  std::int64_t slot_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
  DeviceMemory memory_;
};

}  // namespace quire::cuda
