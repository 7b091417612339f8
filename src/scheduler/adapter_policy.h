#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/sequence.h"

namespace quire {

// Which adapter has which of the device's slots. An adapter keeps its slot while any of its sequences runs,
// and afterwards until the slot is the least recently used and another needs one.
//
// The first sequence that finds all slots busy claims the one with the fewest running sequences. That slot's
// adapter may still start a batch of the sequences that were waiting then, so that two busy adapters do not
// swap after each sequence. It then drains, and is kept for the claimant's adapter.
class AdapterPolicy {
 public:
  struct Demand {
    std::string name;
    int running = 0;
    int waiting = 0;
  };

  AdapterPolicy(int slots, int batch_sequences) : slots_(slots), batch_sequences_(batch_sequences) {}

  // All of these take sequences without an adapter too. `sequence.is_running` is as before the event.
  void add(const Sequence& sequence);
  void remove(const Sequence& sequence);
  void preempt(const Sequence& sequence);

  // Whether a waiting sequence can have a slot now. If not, it may claim one.
  bool may_start(const Sequence& sequence);
  void start(Sequence& sequence);

  // Returns whether there was one.
  bool drop_claim();

  const std::map<AdapterId, Demand>& demands() const { return demands_; }  // Of those that have sequences.

 private:
  struct Slot {
    AdapterId adapter = kBaseModel;
    int running = 0;
    std::int64_t last_start = 0;
  };

  struct Claim {
    const Sequence* sequence;
    int slot;
    std::int64_t last_arrival;
    int starts_left;
  };

  std::optional<int> slot_for(const Sequence& sequence) const;

  std::vector<Slot> slots_;
  int batch_sequences_;
  std::map<AdapterId, Demand> demands_;
  std::optional<Claim> claim_;
  std::int64_t last_arrival_ = 0;
  std::int64_t starts_ = 0;
};

}  // namespace quire
