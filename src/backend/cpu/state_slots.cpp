#include "backend/cpu/state_slots.h"

namespace quire::cpu {

StateSlots::StateSlots(const Program& program, ThreadPool& pool, Arena& arena)
    : pool_(&pool), arena_(&arena) {
  int scratch_floats = 0;
  for (const op::GatedDelta& op : program.ops_of<op::GatedDelta>()) {
    const DeltaLayout layout{op.shape, program.cache.held_tokens};
    layers_.push_back({layout, slot_floats_});
    slot_floats_ += layout.slot_floats();
    scratch_floats = std::max(scratch_floats, layout.scratch_floats());
  }
  scratch_ = arena.allocate<float>(std::size_t{1} * pool.threads() * scratch_floats);
}

void StateSlots::run(int layer, GatedDelta operands) const {
  operands.layout = layers_[layer].layout;
  operands.slots = slots_ + layers_[layer].start;
  operands.slot_stride = slot_floats_;
  operands.parts = count_delta_parts(operands.layout, operands.slices, pool_->threads());
  run_gated_delta(operands, scratch_, *pool_);
}

}  // namespace quire::cpu
