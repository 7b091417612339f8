#include "scheduler/adapter_policy.h"

#include <algorithm>
#include <utility>

namespace quire {

void AdapterPolicy::add(const Sequence& sequence) {
  if (sequence.adapter == kBaseModel) return;
  Demand& demand = demands_[sequence.adapter];
  demand.name = sequence.adapter_name;
  ++demand.waiting;
  last_arrival_ = sequence.arrival;
}

void AdapterPolicy::remove(const Sequence& sequence) {
  if (sequence.adapter == kBaseModel) return;
  if (sequence.is_running) preempt(sequence);
  Demand& demand = demands_.at(sequence.adapter);
  if (--demand.waiting + demand.running == 0) demands_.erase(sequence.adapter);
  if (claim_ && claim_->sequence == &sequence) claim_.reset();
}

void AdapterPolicy::preempt(const Sequence& sequence) {
  if (sequence.adapter == kBaseModel) return;
  --slots_[sequence.adapter_slot].running;
  Demand& demand = demands_.at(sequence.adapter);
  --demand.running;
  ++demand.waiting;
}

bool AdapterPolicy::may_start(const Sequence& sequence) {
  if (sequence.adapter == kBaseModel || slot_for(sequence)) return true;
  if (!claim_) {
    const auto least_busy = std::ranges::min_element(slots_, {}, &Slot::running);
    claim_ = {&sequence, static_cast<int>(least_busy - slots_.begin()), last_arrival_, batch_sequences_};
  }
  return false;
}

void AdapterPolicy::start(Sequence& sequence) {
  if (sequence.adapter == kBaseModel) return;
  sequence.adapter_slot = *slot_for(sequence);
  Slot& slot = slots_[sequence.adapter_slot];
  slot = {sequence.adapter, slot.running + 1, ++starts_};
  Demand& demand = demands_.at(sequence.adapter);
  ++demand.running;
  --demand.waiting;
  if (claim_ && claim_->slot == sequence.adapter_slot) --claim_->starts_left;
  if (claim_ && claim_->sequence->adapter == sequence.adapter) claim_.reset();
}

bool AdapterPolicy::drop_claim() { return std::exchange(claim_, std::nullopt).has_value(); }

std::optional<int> AdapterPolicy::slot_for(const Sequence& sequence) const {
  std::optional<int> idlest;
  for (int index = 0; index < std::ssize(slots_); ++index) {
    const Slot& slot = slots_[index];
    const bool is_anothers = claim_ && claim_->slot == index && claim_->sequence->adapter != sequence.adapter;
    if (slot.adapter == sequence.adapter) {
      const bool is_shut_out =
          is_anothers && (sequence.arrival > claim_->last_arrival || claim_->starts_left == 0);
      return is_shut_out ? std::nullopt : std::optional(index);
    }
    if (slot.running == 0 && !is_anothers && (!idlest || slot.last_start < slots_[*idlest].last_start))
      idlest = index;
  }
  return idlest;
}

}  // namespace quire
