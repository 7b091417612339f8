#pragma once

#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>

namespace quire::server {

// Bounds the requests that the server holds, and their memory. Any number of threads may share one.
class Admission {
 public:
  // A request up to this size takes no room, so large ones cannot shut it out.
  static constexpr std::size_t kFreeBytes = 256 << 10;

  // One open request. It must not outlive its Admission.
  class Ticket {
   public:
    explicit Ticket(Admission& admission);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // Takes a place in the queue, if there is one. Call it once.
    bool enter();

    // Whether there is room for the request to hold `bytes` in all. There is if no other holds any.
    bool hold(std::size_t bytes);

   private:
    Admission* admission_;
    std::optional<std::chrono::steady_clock::time_point> entered_;
    std::size_t held_bytes_ = 0;
  };

  Admission(int places, std::size_t room_bytes) : places_(places), room_bytes_(room_bytes) {}

  int places() const { return places_; }
  int open_tickets() const;

  // About the time in which a tenth of a full queue leaves.
  std::chrono::seconds retry_after() const;

 private:
  int places_;
  std::size_t room_bytes_;

  mutable std::mutex mutex_;  // Guards the rest.
  int open_tickets_ = 0;
  int taken_places_ = 0;
  std::size_t held_bytes_ = 0;
  std::chrono::duration<double> mean_stay_{};  // Of recent requests.
};

}  // namespace quire::server
