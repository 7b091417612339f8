#include "engine/inbox.h"

#include <stdexcept>

namespace quire {

void Inbox::post(std::list<Choice> request) {
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) throw std::runtime_error(*failure_);
    choices_ += static_cast<int>(request.size());
    requests_.push_back(std::move(request));
    has_news_ = true;
  }
  arrived_.notify_one();
}

std::future<void> Inbox::post(Errand errand) {
  std::future<void> done = errand.get_future();
  {
    const std::scoped_lock lock(mutex_);
    if (!failure_) errands_.push_back(std::move(errand));
  }
  wake();
  return done;
}

void Inbox::wake() {
  const std::scoped_lock lock(mutex_);
  has_news_ = true;
  arrived_.notify_one();
}

EngineStats Inbox::stats() const {
  const std::scoped_lock lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting_sequences += choices_;
  if (step_start_) stats.step_seconds = std::chrono::duration<double>(Clock::now() - *step_start_).count();
  return stats;
}

Inbox::AdapterDemands Inbox::adapter_demands() const {
  const std::scoped_lock lock(mutex_);
  return adapter_demands_;
}

std::vector<std::int64_t> Inbox::drafts_by_accepted_tokens() const {
  const std::scoped_lock lock(mutex_);
  return drafts_by_accepted_tokens_;
}

void Inbox::take(Mail& mail, std::optional<std::chrono::milliseconds> patience, const std::stop_token& stop) {
  mail.requests.clear();
  mail.errands.clear();
  std::unique_lock lock(mutex_);
  step_start_.reset();
  const auto has_news = [&] { return has_news_; };
  if (!patience) {
    arrived_.wait(lock, stop, has_news);
  } else if (patience->count() > 0) {
    arrived_.wait_for(lock, stop, *patience, has_news);
  }
  has_news_ = false;
  step_start_ = mail.time = Clock::now();
  stats_.waiting_sequences += std::exchange(choices_, 0);
  std::swap(mail.requests, requests_);
  std::swap(mail.errands, errands_);
  // Under the lock, so that no choice whose cancellation raised the flag is still here.
  mail.any_cancelled = cancellations_->exchange(false);
}

void Inbox::end_step() {
  const std::scoped_lock lock(mutex_);
  step_start_.reset();
}

void Inbox::publish(const EngineStats& stats, const AdapterPolicy& adapters,
                    const std::vector<std::int64_t>& drafts_by_accepted_tokens) {
  const std::scoped_lock lock(mutex_);
  stats_ = stats;
  drafts_by_accepted_tokens_ = drafts_by_accepted_tokens;
  adapter_demands_.assign(adapters.demands().begin(), adapters.demands().end());
}

void Inbox::fail(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  failure_ = cause;
  step_start_.reset();
  stats_.failed = true;
  errands_.clear();
  for (const std::list<Choice>& choices : requests_) choices.front().channel()->fail(cause);
}

}  // namespace quire
