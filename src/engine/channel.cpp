#include "engine/channel.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace quire {

namespace {

// Up to this, the channel keeps its capacity, so that the engine need not allocate.
constexpr std::size_t kMostKeptUpdates = 512;

std::size_t heap_bytes(const ScoredToken& token) {
  constexpr std::size_t kMallocBytes = 16;
  return token.top.empty() ? 0 : kMallocBytes + token.top.size() * sizeof(Candidate);
}

}  // namespace

// A vector has up to twice the room that it uses.
std::size_t memory_bytes(const Update& update) {
  std::size_t bytes = 2 * sizeof(Update) + (update.token ? heap_bytes(*update.token) : 0);
  for (const ScoredToken& token : update.prompt) bytes += 2 * sizeof(ScoredToken) + heap_bytes(token);
  return bytes;
}

void Generation::Channel::send(std::span<Update> news) {
  const std::scoped_lock lock(mutex);
  if (overflowed) return;
  for (const Update& update : news) unread_bytes += memory_bytes(update);
  std::ranges::move(news, std::back_inserter(updates));
  tell_watcher();
}

void Generation::Channel::end() {
  const std::scoped_lock lock(mutex);
  has_ended = true;
  if (watcher) watcher->generation_ended();
}

void Generation::Channel::tell_watcher() {
  if (!watcher || watcher->may_leave_unread(unread_bytes)) return;
  updates = std::vector<Update>();
  unread_bytes = 0;
  watcher->may_leave_unread(0);
  error = "there is no room for the reply's unread part";
  overflowed = true;
  ask_engine_to_look();
}

void Generation::Channel::ask_engine_to_look() {
  has_cancellations = true;
  *cancellations = true;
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
  const std::scoped_lock lock(channel_->mutex);
  channel_->watcher = nullptr;
}

void Generation::watch(Watcher& watcher) {
  const std::scoped_lock lock(channel_->mutex);
  channel_->watcher = &watcher;
  channel_->tell_watcher();
  if (channel_->has_ended) watcher.generation_ended();
}

std::vector<Update> Generation::next(std::chrono::milliseconds timeout) {
  if (done()) return {};
  std::unique_lock lock(channel_->mutex);
  // A day at most, since adding a larger time to the clock's can overflow.
  channel_->changed.wait_for(lock, std::min<std::chrono::milliseconds>(timeout, std::chrono::days(1)),
                             [&] { return !channel_->updates.empty() || channel_->error; });
  if (channel_->updates.empty() && channel_->error) throw std::runtime_error(*channel_->error);

  std::vector<Update> news;
  for (Update& update : channel_->updates) {
    if (channel_->closed[update.choice]) continue;
    if (update.finish) channel_->close(update.choice);
    news.push_back(std::move(update));
  }
  channel_->updates.clear();
  if (channel_->updates.capacity() > kMostKeptUpdates) channel_->updates.shrink_to_fit();
  channel_->unread_bytes = 0;
  channel_->tell_watcher();
  return news;
}

void Generation::cancel(int choice) {
  if (channel_->close(choice)) channel_->ask_engine_to_look();
}

bool Generation::done() const { return channel_->open_choices == 0; }

}  // namespace quire
