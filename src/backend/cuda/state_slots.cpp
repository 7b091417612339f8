#include "backend/cuda/state_slots.h"

#include "kernels/cuda/gated_delta.h"

namespace quire::cuda {

StateSlots::StateSlots(const Program& program, const BackendOptions& options) {
  for (const op::GatedDelta& op : program.ops_of<op::GatedDelta>()) {
    const DeltaLayout layout{op.shape, program.cache.held_tokens};
    layer_starts_.push_back(slot_bytes_);
    slot_bytes_ += layout.slot_bytes();
    scratch_bytes_ =
        std::max(scratch_bytes_, layout.scratch_bytes(options.max_step_rows, options.max_step_slices));
  }
}

void StateSlots::allocate(int slots, cudaStream_t stream) {
  if (slots == 0 || slot_bytes_ == 0) return;
  memory_ = allocate_device(slots * slot_bytes_, "the recurrent states (see --kv-cache-memory-bytes)");
  check(cudaMemsetAsync(memory_.get() + (slots - 1) * slot_bytes_, 0, slot_bytes_, stream),
        "clear the last slot");
}

}  // namespace quire::cuda
