#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <vector>

#include "server/fair_pool.h"
#include "serving/origin.h"

namespace quire::server {

// Bounds the requests that the server holds: their queue slots, connections and memory, each shared fairly
// among parties. Each model has a queue of its own. A refusal is a StatusError. Any number of threads may
// share one.
class Admission {
 public:
  // A request up to this size takes no room, so large ones cannot shut it out.
  static constexpr std::size_t kFreeBytes = 256 << 10;
  // Room is taken in these, so that few of a stream's tokens need the lock that all share.
  static constexpr std::size_t kStepBytes = 64 << 10;
  // One request may take this many times the room, if no other holds any.
  static constexpr std::size_t kRoomsAlone = 5;

  // One open request. It must not outlive its Admission.
  class Ticket final : public serving::Allowance {
   public:
    Ticket(Admission& admission, std::size_t party);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // Takes a slot in that queue, and a connection until the ticket's end. Call it once.
    void enter(std::size_t queue);

    void hold(Use use, std::size_t bytes) override;
    void leave_queue() override;

   private:
    Admission* admission_;
    std::size_t party_;

    // Under the Admission's mutex:
    bool has_connection_ = false;
    FairPool* queue_ = nullptr;  // While it has a slot there.
    std::chrono::steady_clock::time_point entered_;

    std::mutex mutex_;  // Guards the rest, and is taken first.
    std::array<std::size_t, static_cast<std::size_t>(Use::kCount)> bytes_{};
    std::size_t room_bytes_ = 0;
  };

  // `places` has the length of each queue.
  Admission(const std::vector<int>& places, std::size_t room_bytes);

  std::size_t places() const;  // Of all queues.
  int open_tickets() const;

  // From now on, no more requests than this are open at once. Until the first call there is no limit.
  void limit_connections(std::size_t connections);

  // About the time in which a tenth of a full queue leaves.
  std::chrono::seconds retry_after() const;

 private:
  mutable std::mutex mutex_;  // Guards the rest.
  std::vector<FairPool> queues_;
  FairPool connections_;
  FairPool room_;
  int open_tickets_ = 0;
  std::chrono::duration<double> mean_stay_{};  // Of recent requests.
};

}  // namespace quire::server
