#include "backend/turns.h"

#include <algorithm>
#include <utility>

namespace quire {

int TurnPolicy::add_model() {
  models_.emplace_back();
  return static_cast<int>(models_.size()) - 1;
}

// What it owes is kept, or a model of many short requests would get more than its share. Its lead is what
// lets a query in at the next op.
void TurnPolicy::arrive(int model) {
  if (const auto least = neediest()) {
    models_[model].used = std::max(models_[model].used, models_[*least].used - kLead);
  } else {
    for (Model& idle : models_) idle.used = {};
    holder_ = model;
  }
  models_[model].is_busy = true;
}

void TurnPolicy::charge(Duration time) {
  const Duration used = models_[*holder_].used += time;
  if (const int least = *neediest(); used > models_[least].used + kLead) holder_ = least;
}

void TurnPolicy::leave() {
  models_[*holder_].is_busy = false;
  holder_ = neediest();
}

std::optional<int> TurnPolicy::neediest() const {
  std::optional<int> least;
  for (int model = 0; model < std::ssize(models_); ++model) {
    if (models_[model].is_busy && (!least || models_[model].used < models_[*least].used)) least = model;
  }
  return least;
}

Seat::Seat(std::shared_ptr<Turns> turns) : turns_(std::move(turns)) {
  const std::scoped_lock lock(turns_->mutex);
  model_ = turns_->policy.add_model();
}

void Seat::take() {
  if (charged_until_) return;
  std::unique_lock lock(turns_->mutex);
  turns_->policy.arrive(model_);
  await_turn(lock);
}

void Seat::leave() {
  if (!std::exchange(charged_until_, {})) return;
  const std::scoped_lock lock(turns_->mutex);
  turns_->policy.leave();
  turns_->changed.notify_all();
}

void Seat::offer_turn() {
  if (!charged_until_) return;
  std::unique_lock lock(turns_->mutex);
  turns_->policy.charge(Clock::now() - *charged_until_);
  if (turns_->policy.holder() != model_) turns_->changed.notify_all();
  await_turn(lock);
}

void Seat::await_turn(std::unique_lock<std::mutex>& lock) {
  turns_->changed.wait(lock, [&] { return turns_->policy.holder() == model_; });
  charged_until_ = Clock::now();
}

}  // namespace quire
