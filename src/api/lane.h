#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace quire::api {

// Lets a few threads do something at once, and the others in the order of their coming.
class Lane {
 public:
  explicit Lane(int width) : width_(width) {}

  // A place in the queue, which is given up with it.
  class Ticket {
   public:
    explicit Ticket(Lane& lane) : lane_(&lane) {
      const std::scoped_lock lock(lane.mutex_);
      lane.queue_.push_back(this);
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
  };

 private:
  int width_;
  std::mutex mutex_;
  std::condition_variable moved_;
  std::vector<const Ticket*> queue_;
};

}  // namespace quire::api
