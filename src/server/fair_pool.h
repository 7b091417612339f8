#pragma once

#include <cstddef>
#include <map>

namespace quire::server {

// An amount that parties share, each under a key of its own. One key may take all of the limit, and nothing
// is ever taken back from it. Instead, a key that has less than an equal share is served from a reserve
// beyond the limit. The keys above their share get nothing until the total is back under the limit, so the
// shares even out as requests end.
class FairPool {
 public:
  explicit FairPool(std::size_t limit) : limit_(limit) {}

  std::size_t limit() const { return limit_; }
  void set_limit(std::size_t limit) { limit_ = limit; }
  std::size_t reserve() const { return (limit_ + 1) / 2; }
  std::size_t total() const { return total_; }

  bool has_room(std::size_t key, std::size_t amount) const;

  // Neither checks anything.
  void take(std::size_t key, std::size_t amount);
  void give_back(std::size_t key, std::size_t amount);

 private:
  std::size_t limit_;
  std::size_t total_ = 0;
  std::map<std::size_t, std::size_t> held_;  // By key. None is 0.
};

}  // namespace quire::server
