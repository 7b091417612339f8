#include "server/admission.h"

#include <algorithm>

namespace quire::server {
namespace {

using namespace std::chrono_literals;

constexpr int kRecentRequests = 32;
constexpr auto kLongestRetry = 30s;  // OpenAI's clients ignore a Retry-After of over a minute.

}  // namespace

Admission::Ticket::Ticket(Admission& admission) : admission_(&admission) {
  const std::scoped_lock lock(admission_->mutex_);
  ++admission_->open_tickets_;
}

Admission::Ticket::~Ticket() {
  const std::scoped_lock lock(admission_->mutex_);
  --admission_->open_tickets_;
  admission_->held_bytes_ -= held_bytes_;
  if (!entered_) return;
  --admission_->taken_places_;
  const auto stay = std::chrono::steady_clock::now() - *entered_;
  admission_->mean_stay_ += (stay - admission_->mean_stay_) / kRecentRequests;
}

bool Admission::Ticket::enter() {
  const std::scoped_lock lock(admission_->mutex_);
  if (admission_->taken_places_ == admission_->places_) return false;
  ++admission_->taken_places_;
  entered_ = std::chrono::steady_clock::now();
  return true;
}

bool Admission::Ticket::hold(std::size_t bytes) {
  bytes -= std::min(bytes, kFreeBytes);
  const std::scoped_lock lock(admission_->mutex_);
  const std::size_t others = admission_->held_bytes_ - held_bytes_;
  if (bytes > held_bytes_ && others > 0 && others + bytes > admission_->room_bytes_) return false;
  admission_->held_bytes_ = others + bytes;
  held_bytes_ = bytes;
  return true;
}

int Admission::open_tickets() const {
  const std::scoped_lock lock(mutex_);
  return open_tickets_;
}

std::chrono::seconds Admission::retry_after() const {
  const std::scoped_lock lock(mutex_);
  return std::clamp(std::chrono::ceil<std::chrono::seconds>(mean_stay_ / 10), 1s, kLongestRetry);
}

}  // namespace quire::server
