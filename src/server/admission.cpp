#include "server/admission.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "serving/errors.h"

namespace quire::server {
namespace {

using namespace std::chrono_literals;

constexpr int kRecentRequests = 32;
constexpr auto kLongestRetry = 30s;  // OpenAI's clients ignore a Retry-After of over a minute.

serving::StatusError overloaded(std::string_view cause) {
  return {429, fmt::format("{}. Try again later.", cause), "", "queue_full"};
}

}  // namespace

Admission::Ticket::Ticket(Admission& admission, std::size_t party) : admission_(&admission), party_(party) {
  const std::scoped_lock lock(admission_->mutex_);
  ++admission_->open_tickets_;
}

Admission::Ticket::~Ticket() {
  leave_queue();
  const std::scoped_lock lock(admission_->mutex_);
  --admission_->open_tickets_;
  admission_->room_.give_back(party_, room_bytes_);
  admission_->connections_.give_back(party_, has_connection_ ? 1 : 0);
}

void Admission::Ticket::enter(std::size_t queue) {
  const std::scoped_lock lock(admission_->mutex_);
  FairPool& places = admission_->queues_[queue];
  if (!places.has_room(party_, 1)) {
    throw overloaded(
        fmt::format("The model already has {} requests, its --max-num-queued-reqs", places.limit()));
  }
  if (!admission_->connections_.has_room(party_, 1)) {
    throw overloaded("The server has as many open requests as its connections and threads allow");
  }
  places.take(party_, 1);
  admission_->connections_.take(party_, 1);
  has_connection_ = true;
  queue_ = &places;
  entered_ = std::chrono::steady_clock::now();
}

void Admission::Ticket::leave_queue() {
  const std::scoped_lock lock(admission_->mutex_);
  if (!queue_) return;
  std::exchange(queue_, nullptr)->give_back(party_, 1);
  const auto stay = std::chrono::steady_clock::now() - entered_;
  admission_->mean_stay_ += (stay - admission_->mean_stay_) / kRecentRequests;
}

void Admission::Ticket::hold(Use use, std::size_t bytes) {
  const std::scoped_lock own_lock(mutex_);
  FairPool& room = admission_->room_;  // Its limit never changes, so reading that needs no lock.
  auto held = bytes_;
  const auto of = [&](Use each) -> std::size_t& { return held[static_cast<std::size_t>(each)]; };
  of(use) = bytes;
  const std::size_t answer = of(Use::kUnread) + of(Use::kBacklog) + of(Use::kReply);
  const std::size_t total = std::reduce(held.begin(), held.end()) - std::min(answer, of(Use::kPromised));
  const std::size_t beyond_free = total - std::min(total, kFreeBytes);
  if (const std::size_t most = kRoomsAlone * room.limit(); beyond_free > most) {
    throw serving::StatusError(
        413,
        fmt::format("The request needs about {} MiB of memory, and this server's limit is {} MiB: split it.",
                    total >> 20, most >> 20));
  }
  const std::size_t wanted = std::min((beyond_free + kStepBytes - 1) / kStepBytes * kStepBytes, room.limit());
  if (wanted != room_bytes_) {
    const std::scoped_lock lock(admission_->mutex_);
    if (wanted > room_bytes_) {
      // Half of the reserve is open to any request that leaves as much of that as it then has. So among one
      // party's requests, the large are refused before the small.
      const bool is_small = room.total() + 2 * wanted - room_bytes_ <= room.limit() + room.reserve() / 2;
      if (!is_small && !room.has_room(party_, wanted - room_bytes_))
        throw overloaded("The server holds too many large requests");
    }
    room.give_back(party_, room_bytes_);
    room.take(party_, wanted);
    room_bytes_ = wanted;
  }
  bytes_ = held;
}

Admission::Admission(const std::vector<int>& places, std::size_t room_bytes)
    : queues_(places.begin(), places.end()),
      connections_(std::numeric_limits<int>::max()),
      room_(room_bytes) {}

// The limits never change, so reading them needs no lock.
std::size_t Admission::places() const {
  return std::transform_reduce(queues_.begin(), queues_.end(), std::size_t{0}, std::plus(),
                               std::mem_fn(&FairPool::limit));
}

int Admission::open_tickets() const {
  const std::scoped_lock lock(mutex_);
  return open_tickets_;
}

void Admission::limit_connections(std::size_t connections) {
  const std::scoped_lock lock(mutex_);
  connections_.set_limit(connections * 2 / 3);  // The rest is its reserve.
}

std::chrono::seconds Admission::retry_after() const {
  const std::scoped_lock lock(mutex_);
  return std::clamp(std::chrono::ceil<std::chrono::seconds>(mean_stay_ / 10), 1s, kLongestRetry);
}

}  // namespace quire::server
