#include "engine/request_handle.h"

#include <algorithm>
#include <stdexcept>

#include "engine/channel.h"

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
  bytes += update.output.size() * sizeof(float);
  for (const ScoredToken& token : update.prompt) bytes += 2 * sizeof(ScoredToken) + heap_bytes(token);
  return bytes;
}

RequestHandle::~RequestHandle() {
  if (!channel_) return;
  for (int choice = 0; !done(); ++choice) cancel(choice);
  const std::scoped_lock lock(channel_->mutex);
  channel_->watcher = nullptr;
}

std::vector<Update> RequestHandle::next(std::chrono::milliseconds timeout) {
  if (done()) return {};
  std::unique_lock lock(channel_->mutex);
  // A day at most, since adding a larger time to the clock's can overflow.
  timeout = std::min<std::chrono::milliseconds>(timeout, std::chrono::days(1));
  // A batch job polls hundreds of requests, and even a wait of no time is a system call.
  if (timeout.count() > 0) {
    channel_->changed.wait_for(lock, timeout, [&] { return !channel_->updates.empty() || channel_->error; });
  }
  if (channel_->updates.empty() && channel_->error) {
    if (channel_->field_at_fault) throw InvalidRequest(channel_->field_at_fault, *channel_->error);
    throw std::runtime_error(*channel_->error);
  }

  fingerprint_ = channel_->fingerprint;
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

void RequestHandle::cancel(int choice) {
  if (channel_->close(choice)) channel_->ask_engine_to_look();
}

bool RequestHandle::done() const { return channel_->open_choices == 0; }

}  // namespace quire
