#include "scheduler/slow_lane.h"

#include <algorithm>
#include <utility>

namespace quire {

void SlowLane::enter(Sequence& sequence, double seconds) {
  sequence.resting = true;
  entries_.push_back({&sequence, seconds});
}

void SlowLane::leave(Sequence& sequence) {
  if (!std::exchange(sequence.resting, false)) return;
  std::erase_if(entries_, [&](const Entry& entry) { return entry.sequence == &sequence; });
}

void SlowLane::earn(double step_seconds) {
  credit_seconds_ = std::min(credit_seconds_ + kShare * step_seconds, kBurstSeconds);
}

void SlowLane::release(int running) {
  if (std::ssize(entries_) == running) credit_seconds_ = kBurstSeconds;
  auto next = entries_.begin();
  for (; next != entries_.end() && credit_seconds_ > 0; ++next) {
    next->sequence->resting = false;
    credit_seconds_ -= next->seconds;
  }
  entries_.erase(entries_.begin(), next);
}

}  // namespace quire
