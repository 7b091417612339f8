// The recurrent state of a Program's GatedDelta ops in host memory: [slot][layer], so that a slot takes
// physical memory only once it is used.
#pragma once

#include <vector>

#include "backend/cpu/arena.h"
#include "backend/program.h"
#include "kernels/cpu/gated_delta.h"
#include "kernels/cpu/thread_pool.h"

namespace quire::cpu {

class StateSlots {
 public:
  // The pool and the arena outlive it.
  StateSlots(const Program& program, ThreadPool& pool, Arena& arena);

  std::int64_t slot_bytes() const { return slot_floats_ * std::int64_t{sizeof(float)}; }
  void allocate(int slots) { slots_ = arena_->allocate<float>(slots * slot_floats_); }

  // Gives the operands the layer's layout and slots, and runs their tasks.
  void run(int layer, GatedDelta operands) const;

 private:
  struct Layer {
    DeltaLayout layout;
    std::int64_t start = 0;  // In a slot.
  };

  ThreadPool* pool_;
  Arena* arena_;
  std::vector<Layer> layers_;
  std::int64_t slot_floats_ = 0;
  float* slots_ = nullptr;
  float* scratch_ = nullptr;  // Of all threads.
};

}  // namespace quire::cpu
