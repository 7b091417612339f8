#pragma once

#include <memory>
#include <span>

#include "engine/loaded_model.h"
#include "engine/mask_workers.h"
#include "scheduler/scheduler.h"

namespace quire {

// Proposes draft tokens for the target to verify. They decide only how many steps an answer takes.
// The sequences of a plan are Choices.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Before a step: gives each choice up to as many drafts as its slice has room for.
  virtual void draft(std::span<const Slice> plan) = 0;

  // After it, while every choice still has its pages: sets their outlooks.
  virtual void review(std::span<const Slice> plan) = 0;
};

// Looks drafts up in each choice's own text.
std::unique_ptr<Drafter> make_lookup_drafter(int most_drafts);

// Samples drafts from the draft model, whose cache has the groups, pages and slots of the target's.
std::unique_ptr<Drafter> make_model_drafter(const LoadedModel& model, MaskWorkers& masks);

}  // namespace quire
