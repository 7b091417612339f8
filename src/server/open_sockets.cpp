#include "server/open_sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace quire::server {

OpenSockets::Entry::Entry(OpenSockets& sockets, int socket)
    : sockets_(&sockets), socket_(socket), list_(&sockets.idle_) {
  const std::scoped_lock lock(sockets.mutex_);
  place_ = list_->insert(list_->end(), this);
  if (sockets.is_closed_) end();
}

OpenSockets::Entry::~Entry() {
  const std::scoped_lock lock(sockets_->mutex_);
  list_->erase(place_);
}

void OpenSockets::Entry::mark_busy() {
  const std::scoped_lock lock(sockets_->mutex_);
  move_to(sockets_->busy_);
}

void OpenSockets::Entry::mark_idle() {
  const std::scoped_lock lock(sockets_->mutex_);
  move_to(sockets_->idle_);
  idle_since_ = Clock::now();
  deadline_.reset();
}

void OpenSockets::Entry::note_silence() {
  pollfd state{.fd = socket_, .events = POLLIN};
  tcp_info info{};
  socklen_t size = sizeof info;
  if (poll(&state, 1, 0) != 0 || getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return;
  const std::scoped_lock lock(sockets_->mutex_);
  idle_since_ = std::min(idle_since_, Clock::now() - std::chrono::milliseconds(info.tcpi_last_data_recv));
}

void OpenSockets::Entry::set_deadline(std::optional<Clock::time_point> deadline) {
  const std::scoped_lock lock(sockets_->mutex_);
  deadline_ = deadline;
}

void OpenSockets::Entry::move_to(std::list<Entry*>& list) {
  if (list_ == &sockets_->ended_) return;
  list.splice(list.end(), *list_, place_);
  list_ = &list;
}

// Its thread wakes from any read or write, and closes it.
void OpenSockets::Entry::end() {
  shutdown(socket_, SHUT_RDWR);
  move_to(sockets_->ended_);
}

bool OpenSockets::end_longest_idle(Clock::duration grace) {
  const std::scoped_lock lock(mutex_);
  const auto longest = std::ranges::min_element(idle_, {}, &Entry::idle_since_);
  if (longest == idle_.end() || Clock::now() - (*longest)->idle_since_ < grace) return false;
  (*longest)->end();
  return true;
}

void OpenSockets::end_overdue() {
  const std::scoped_lock lock(mutex_);
  const auto now = Clock::now();
  for (auto next = idle_.begin(); next != idle_.end();) {
    Entry& entry = **next++;
    if (entry.deadline_ && *entry.deadline_ <= now) entry.end();
  }
}

void OpenSockets::end_all() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  while (!idle_.empty()) idle_.front()->end();
  while (!busy_.empty()) busy_.front()->end();
}

}  // namespace quire::server
