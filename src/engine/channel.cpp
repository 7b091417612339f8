#include "engine/channel.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace quire {

void Generation::Channel::send(std::span<Update> news) {
  const std::scoped_lock lock(mutex);
  std::ranges::move(news, std::back_inserter(updates));
}

void Generation::Channel::fail(const std::string& cause) {
  {
    const std::scoped_lock lock(mutex);
    error = cause;
  }
  changed.notify_one();
}

bool Generation::Channel::close(int choice) {
  const bool was_open = !closed.at(choice).exchange(true);
  open_choices -= was_open;
  return was_open;
}

Generation::Generation(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Generation& Generation::operator=(Generation other) noexcept {
  std::swap(channel_, other.channel_);
  return *this;
}

Generation::~Generation() {
  if (!channel_) return;
  for (int choice = 0; !done(); ++choice) cancel(choice);
}

std::vector<Update> Generation::next(std::chrono::milliseconds timeout) {
  if (done()) return {};
  std::unique_lock lock(channel_->mutex);
  // A day at most, since adding a larger time to the clock's can overflow.
  channel_->changed.wait_for(lock, std::min<std::chrono::milliseconds>(timeout, std::chrono::days(1)),
                             [&] { return !channel_->updates.empty() || channel_->error; });
  if (channel_->updates.empty() && channel_->error) throw std::runtime_error(*channel_->error);

  // Moved out one by one, so that the channel keeps its capacity and the engine need not allocate.
  std::vector<Update> news;
  for (Update& update : channel_->updates) {
    if (channel_->closed[update.choice]) continue;
    if (update.finish) channel_->close(update.choice);
    news.push_back(std::move(update));
  }
  channel_->updates.clear();
  return news;
}

void Generation::cancel(int choice) {
  if (channel_->close(choice)) *channel_->cancellations = true;
}

bool Generation::done() const { return channel_->open_choices == 0; }

}  // namespace quire
