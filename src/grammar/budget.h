// Bounds the work that a request's schema, regex or grammar can cause.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace quire::grammar {

// The constraint is broken, cannot be enforced, or is over a limit. The message is one line for the user,
// with the place of the cause: a JSON pointer, a line or an offset.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A Refusal for work alone, which no part of the constraint can be left out to avoid.
class OverBudget : public Refusal {
 public:
  using Refusal::Refusal;
};

// Counts work in steps, so that a busy machine refuses no more than an idle one. A step is about 10 ns, and
// keeps at most about 8 bytes. All loops whose length a request decides spend here.
class Budget {
 public:
  // `poll` is called about every millisecond, and may throw to end the work.
  Budget(std::int64_t steps, std::string excess, std::function<void()> poll = {})
      : limit_(steps), excess_(std::move(excess)), poll_(std::move(poll)) {}

  void spend(std::int64_t steps = 1) {
    spent_ += steps;
    if (spent_ >= next_check_) check();
  }

  std::int64_t spent() const { return spent_; }
  void refill() { spent_ = next_check_ = 0; }

 private:
  static constexpr std::int64_t kStepsBetweenPolls = 100'000;

  void check() {
    if (spent_ > limit_) throw OverBudget(excess_);
    if (poll_) poll_();
    next_check_ = spent_ + kStepsBetweenPolls;
  }

  std::int64_t limit_;
  std::string excess_;
  std::function<void()> poll_;
  std::int64_t spent_ = 0;
  std::int64_t next_check_ = 0;
};

}  // namespace quire::grammar
