#include "server/open_sockets.h"

#include <sys/socket.h>

namespace quire::server {

OpenSockets::Entry::Entry(OpenSockets& sockets, int socket)
    : sockets_(&sockets), socket_(socket), list_(&sockets.idle_) {
  const std::scoped_lock lock(sockets.mutex_);
  place_ = list_->insert(list_->end(), this);
  if (sockets.idle_.size() + sockets.busy_.size() > sockets.limit_) sockets.idle_.front()->end();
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

void OpenSockets::end_all() {
  const std::scoped_lock lock(mutex_);
  limit_ = 0;
  while (!idle_.empty()) idle_.front()->end();
  while (!busy_.empty()) busy_.front()->end();
}

}  // namespace quire::server
