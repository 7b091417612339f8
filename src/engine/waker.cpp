#include "engine/waker.h"

#include <algorithm>
#include <iterator>

namespace quire {
namespace {

// Handing over is a wake too, and delays the callers by another.
constexpr std::size_t kMostWokenDirectly = 8;

void wake_each(Waker::Channels& channels) {
  for (const auto& channel : channels) channel->changed.notify_one();
  channels.clear();
}

}  // namespace

void Waker::wake(Channels& channels) {
  if (channels.size() <= kMostWokenDirectly) return wake_each(channels);
  {
    const std::scoped_lock lock(mutex_);
    std::ranges::move(channels, std::back_inserter(pending_));
  }
  channels.clear();
  handed_over_.notify_one();
}

void Waker::run(const std::stop_token& stop) {
  Channels taken;
  std::unique_lock lock(mutex_);
  while (handed_over_.wait(lock, stop, [&] { return !pending_.empty(); })) {
    taken.swap(pending_);
    lock.unlock();
    wake_each(taken);
    lock.lock();
  }
}

}  // namespace quire
