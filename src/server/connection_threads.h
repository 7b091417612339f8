#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

namespace quire::server {

// Runs each connection on a thread of its own, since a stream holds its thread until it ends. A few spare
// threads are started at once and used last, so that some are there when the system has no more to give.
// All functions are for one thread.
class ConnectionThreads {
 public:
  using Work = std::function<void()>;

  // `limit` is without the spare ones.
  ConnectionThreads(std::size_t limit, std::size_t spares);
  ConnectionThreads(const ConnectionThreads&) = delete;
  ConnectionThreads& operator=(const ConnectionThreads&) = delete;
  ~ConnectionThreads() { join(); }

  // On a new thread. False if the limit is reached, or the system has no thread to give.
  bool start(const Work& work);

  // To a thread that ends its work within `timeout`, or to a spare one. False if none took it.
  bool hand_over(const Work& work, std::chrono::milliseconds timeout, bool may_use_spare);

  // The limit, or for a minute after the system has refused a thread, the number that it did give.
  std::size_t capacity() const;
  std::size_t spares() const { return spares_.size(); }

  void join();

 private:
  // Runs the work on offer, and any that is on offer when that ends.
  void take_offers(std::unique_lock<std::mutex>& lock);

  std::size_t limit_;
  std::size_t threads_at_refusal_ = 0;
  std::chrono::steady_clock::time_point refusal_holds_until_;
  std::list<std::jthread> threads_;
  std::vector<std::jthread> spares_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable_any changed_;
  std::vector<std::list<std::jthread>::iterator> ended_;  // The next start() joins them.
  Work offered_;
  bool spare_may_take_ = false;
};

}  // namespace quire::server
