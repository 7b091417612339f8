#include "cache/state_pool.h"

#include <algorithm>

namespace quire {
namespace {

// A snapshot that was once popular outlasts only so many new ones.
constexpr int kMostWorth = 4 * StatePool::kPromptPlace;

}  // namespace

std::optional<PageRef> StatePool::allocate() {
  const std::optional<PageId> slot = least_useful();
  if (!slot) return std::nullopt;
  if (slots_.is_filled(*slot)) {
    floor_ = std::max(floor_, standings_[*slot].rank);
    slots_.evict(*slot);
  }
  return slots_.allocate();
}

std::optional<PageRef> StatePool::add(const Digest& name, Worth worth) {
  const std::optional<PageId> victim = least_useful();
  if (!victim) return std::nullopt;
  const double height = worth;
  const double lead = slots_.is_filled(*victim) ? floor_ + height - standings_[*victim].rank : height;
  if (worth == kProgress) {
    // These come with every page. They must neither chase each other through the pool nor age the others.
    if (lead <= 0) return std::nullopt;
    slots_.evict(*victim);
  } else if (lead < 0 && worth != kAwaited) {
    floor_ += height / total_slots();  // As if it had passed through the pool.
    return std::nullopt;
  }
  std::optional<PageRef> slot = allocate();
  slots_.mark_filled(*slot, name);
  set_worth(slot->id(), worth);
  return slot;
}

PageRef StatePool::use(const Digest& name) {
  const PageId slot = *slots_.find(name);
  set_worth(slot, std::clamp<int>(standings_[slot].worth + 1, kPromptPlace, kMostWorth));
  return slots_.share(slot);
}

void StatePool::supersede(const Digest& name, bool keeps_trail) {
  const std::optional<PageId> slot = slots_.find(name);
  if (!slot || !slots_.is_free(*slot) || standings_[*slot].worth != kProgress) return;
  if (keeps_trail) {
    set_worth(*slot, kTrail);
  } else {
    slots_.evict(*slot);
  }
}

std::optional<PageId> StatePool::least_useful() const {
  std::optional<PageId> least;
  for (PageId slot = 0; slot < total_slots(); ++slot) {
    if (!slots_.is_free(slot)) continue;
    if (!slots_.is_filled(slot)) return slot;
    if (!least || standings_[slot] < standings_[*least]) least = slot;
  }
  return least;
}

}  // namespace quire
