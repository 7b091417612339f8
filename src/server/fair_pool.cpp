#include "server/fair_pool.h"

#include <algorithm>

namespace quire::server {

bool FairPool::has_room(std::size_t key, std::size_t amount) const {
  if (total_ + amount <= limit_) return true;
  const auto held = held_.find(key);
  const bool is_new = held == held_.end();
  const std::size_t wanted = (is_new ? 0 : held->second) + amount;
  const std::size_t equal_share = std::max<std::size_t>(1, limit_ / (held_.size() + is_new));
  // No key gets more than it leaves of the reserve, so some is there for the next.
  return wanted <= equal_share && total_ + wanted <= limit_ + reserve();
}

void FairPool::take(std::size_t key, std::size_t amount) {
  if (amount == 0) return;
  held_[key] += amount;
  total_ += amount;
}

void FairPool::give_back(std::size_t key, std::size_t amount) {
  if (amount == 0) return;
  held_[key] -= amount;
  if (held_[key] == 0) held_.erase(key);
  total_ -= amount;
}

}  // namespace quire::server
