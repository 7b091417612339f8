#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

namespace quire {

// Lets a few threads do something at once, and the others in turn: each tenant's first, then each one's
// second, and so on.
class Lane {
 public:
  explicit Lane(int width) : width_(width) {}

  // A place in the queue, which is given up with it.
  class Ticket {
   public:
    // `tenant` outlives the ticket.
    Ticket(Lane& lane, std::string_view tenant) : lane_(&lane), tenant_(tenant) {
      const std::scoped_lock lock(lane.mutex_);
      auto& queue = lane.queue_;
      const auto own = std::ranges::count(queue, tenant, &Ticket::tenant_);
      std::map<std::string_view, int> seen;
      int place = 0;
      for (; place < std::ssize(queue); ++place) {
        const bool is_of_later_round = ++seen[queue[place]->tenant_] > own + 1;
        if (is_of_later_round && place >= lane.width_ && seen[tenant] == own) break;
      }
      queue.insert(queue.begin() + place, this);
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() {
      const std::scoped_lock lock(lane_->mutex_);
      std::erase(lane_->queue_, this);
      lane_->moved_.notify_all();
    }

    bool has_turn() const { return wait({}); }

    // Calls `check` now and then, which may throw to give up.
    void wait_for_turn(const std::function<void()>& check) const {
      while (!wait(std::chrono::milliseconds(100))) check();
    }

   private:
    bool wait(std::chrono::milliseconds timeout) const {
      std::unique_lock lock(lane_->mutex_);
      const auto& queue = lane_->queue_;
      return lane_->moved_.wait_for(
          lock, timeout, [&] { return std::ranges::find(queue, this) - queue.begin() < lane_->width_; });
    }

    Lane* lane_;
    std::string_view tenant_;
  };

 private:
  int width_;
  std::mutex mutex_;
  std::condition_variable moved_;
  std::vector<const Ticket*> queue_;
};

}  // namespace quire
