#include "engine/channel.h"

#include <algorithm>
#include <iterator>

namespace quire {

void Channel::send(std::span<Update> news) {
  const std::scoped_lock lock(mutex);
  if (overflowed) return;
  for (const Update& update : news) unread_bytes += memory_bytes(update);
  std::ranges::move(news, std::back_inserter(updates));
  tell_watcher();
}

void Channel::end() {
  const std::scoped_lock lock(mutex);
  if (watcher) watcher->generation_ended();
}

void Channel::add_fingerprint(const std::string& latest) {
  const std::scoped_lock lock(mutex);
  fingerprint = fingerprint.empty() ? latest : fingerprint.substr(0, fingerprint.find('+')) + '+' + latest;
}

void Channel::tell_watcher() {
  if (!watcher || watcher->may_leave_unread(unread_bytes)) return;
  updates = std::vector<Update>();
  unread_bytes = 0;
  watcher->may_leave_unread(0);
  error = "there is no room for the reply's unread part";
  overflowed = true;
  ask_engine_to_look();
}

void Channel::ask_engine_to_look() {
  has_cancellations = true;
  *cancellations = true;
}

void Channel::fail(const std::string& cause, const char* field) {
  {
    const std::scoped_lock lock(mutex);
    error = cause;
    field_at_fault = field;
  }
  changed.notify_one();
}

bool Channel::close(int choice) {
  const bool was_open = !closed.at(choice).exchange(true);
  open_choices -= was_open;
  return was_open;
}

}  // namespace quire
