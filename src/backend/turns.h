// Models that share the CPU's threads take turns, and each gets an equal share of the time while it has work.
// A turn can end between any two ops, so a long step of one model does not hold up another's.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace quire {

// Whose turn it is, with no thread or clock: that of the busy model that has had least time. A model saves up
// no time while it is idle.
class TurnPolicy {
 public:
  using Duration = std::chrono::nanoseconds;

  // A change costs a wake-up and cold caches, so a model may get so far ahead.
  static constexpr Duration kLead = std::chrono::milliseconds(2);

  int add_model();

  void arrive(int model);
  void charge(Duration time);  // To the holder, between two of its ops.
  void leave();                // The holder.

  std::optional<int> holder() const { return holder_; }

 private:
  struct Model {
    Duration used{};
    bool is_busy = false;
  };

  std::optional<int> neediest() const;

  std::vector<Model> models_;
  std::optional<int> holder_;
};

struct Turns {
  std::mutex mutex;
  std::condition_variable changed;
  TurnPolicy policy;
};

// One model's part in that, for one thread at a time.
class Seat {
 public:
  explicit Seat(std::shared_ptr<Turns> turns);

  // Waits for the model's turn, and leaves the threads to others. Each does nothing the second time.
  void take();
  void leave();

  // If it has the turn: waits while others are owed time.
  void offer_turn();

 private:
  using Clock = std::chrono::steady_clock;

  void await_turn(std::unique_lock<std::mutex>& lock);

  std::shared_ptr<Turns> turns_;
  int model_ = 0;
  std::optional<Clock::time_point> charged_until_;  // While it is taken.
};

}  // namespace quire
