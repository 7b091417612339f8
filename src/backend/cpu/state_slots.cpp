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
  for (int thread = 0; thread < pool.threads(); ++thread)
    scratch_.push_back(arena.allocate<float>(scratch_floats));
}

void StateSlots::run(int layer, GatedDelta operands) const {
  operands.layout = layers_[layer].layout;
  operands.slots = slots_ + layers_[layer].start;
  operands.slot_stride = slot_floats_;
  pool_->for_each(operands.tasks(),
                  [&](int task, int thread) { run_task(operands, task, scratch_[thread]); });
}

}  // namespace quire::cpu
