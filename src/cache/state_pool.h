#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cache/page_pool.h"

namespace quire {

// The slots of recurrent state. A slot is blank, or a running sequence's own, or a snapshot: a read-only
// state at the end of a page, under that page's digest. A snapshot that no one holds may be evicted.
//
// Slots are few, so a burst of snapshots that no one will want must not flush a system prompt's. Eviction is
// GreedyDual: a snapshot's rank is its worth above the rank of the last one evicted, as of its last use.
class StatePool {
 public:
  // What a snapshot is worth when it is new. Each use makes it worth more.
  enum Worth { kTrail = 1, kProgress, kPromptPlace, kAwaited };

  explicit StatePool(int slots) : slots_(slots), standings_(slots) {}

  int total_slots() const { return slots_.total_pages(); }
  int free_slots() const { return slots_.free_pages(); }

  // A blank slot, or none if all are held.
  std::optional<PageRef> allocate();

  // The slot to save a new snapshot to, or none if it is worth less than what it would evict.
  std::optional<PageRef> add(const Digest& name, Worth worth);

  void forget_all() { slots_.forget_all(); }

  bool has(const Digest& name) const { return slots_.find(name).has_value(); }

  // Of a snapshot that is there.
  PageRef use(const Digest& name);

  // For one of kProgress that a later one follows, unless it has been used or evicted since. It is dropped,
  // or kept as kTrail.
  void supersede(const Digest& name, bool keeps_trail);

 private:
  struct Standing {
    double rank = 0;
    std::int64_t last_use = 0;
    int worth = 0;

    auto operator<=>(const Standing&) const = default;
  };

  // A blank slot, or else the free one that ranks lowest.
  std::optional<PageId> least_useful() const;
  void set_worth(PageId slot, int worth) { standings_[slot] = {floor_ + worth, ++uses_, worth}; }

  PagePool slots_;
  std::vector<Standing> standings_;  // Of the snapshots, by slot.
  double floor_ = 0;
  std::int64_t uses_ = 0;
};

}  // namespace quire
