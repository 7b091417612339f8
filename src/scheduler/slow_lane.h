#pragma once

#include <vector>

#include "scheduler/sequence.h"

namespace quire {

// Some grammars take longer for one mask than the model takes for a whole step. A sequence with such a mask
// rests after it, and the resting take turns, so that they get a bounded share of the others' time.
class SlowLane {
 public:
  static constexpr double kShare = 0.25;         // Of the time that steps take without slow masks.
  static constexpr double kBurstSeconds = 0.05;  // The most that is saved up, and so one step's delay.

  // `seconds` is what its last masks took, and so what its next are expected to take.
  void enter(Sequence& sequence, double seconds);
  void leave(Sequence& sequence);

  void earn(double step_seconds);

  // Lets go those whose turn it is. If all of the `running` rest, that is at least one.
  void release(int running);

 private:
  struct Entry {
    Sequence* sequence;
    double seconds;
  };

  std::vector<Entry> entries_;  // Next first.
  double credit_seconds_ = kBurstSeconds;
};

}  // namespace quire
