#include "server/connection_threads.h"

#include <system_error>
#include <utility>

namespace quire::server {

ConnectionThreads::ConnectionThreads(std::size_t limit, std::size_t spares) : limit_(limit) {
  const auto stand_by = [this](const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return offered_ && spare_may_take_; })) take_offers(lock);
  };
  try {
    while (spares_.size() < spares) spares_.emplace_back(stand_by);
  } catch (const std::system_error&) {
    limit_ = 0;  // Those that there are must do.
  }
}

bool ConnectionThreads::start(const Work& work) {
  const std::scoped_lock lock(mutex_);
  for (const auto thread : ended_) threads_.erase(thread);
  ended_.clear();
  if (threads_.size() >= limit_) return false;

  const auto slot = threads_.emplace(threads_.end());
  try {
    *slot = std::jthread([this, slot, work] {
      work();
      std::unique_lock ending(mutex_);
      take_offers(ending);
      ended_.push_back(slot);
    });
  } catch (const std::system_error&) {
    threads_.erase(slot);
    threads_at_refusal_ = threads_.size();
    refusal_holds_until_ = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    return false;
  }
  return true;
}

bool ConnectionThreads::hand_over(const Work& work, std::chrono::milliseconds timeout, bool may_use_spare) {
  std::unique_lock lock(mutex_);
  if (!ended_.empty()) return false;  // There is room for start() now.
  offered_ = work;
  spare_may_take_ = may_use_spare;
  changed_.notify_all();
  changed_.wait_for(lock, timeout, [&] { return !offered_; });
  return !std::exchange(offered_, nullptr);
}

void ConnectionThreads::take_offers(std::unique_lock<std::mutex>& lock) {
  while (const Work work = std::exchange(offered_, nullptr)) {
    changed_.notify_all();
    lock.unlock();
    work();
    lock.lock();
  }
}

std::size_t ConnectionThreads::capacity() const {
  return std::chrono::steady_clock::now() < refusal_holds_until_ ? threads_at_refusal_ : limit_;
}

void ConnectionThreads::join() {
  spares_.clear();
  for (std::jthread& thread : threads_) thread.join();
  threads_.clear();
  ended_.clear();
}

}  // namespace quire::server
