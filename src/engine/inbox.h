#pragma once

#include <chrono>
#include <condition_variable>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/choice.h"

namespace quire {

// Where the callers' threads meet the engine's, apart from each request's channel: requests and errands go
// in, and statistics come out.
class Inbox {
 public:
  using Clock = std::chrono::steady_clock;
  using Errand = std::packaged_task<void()>;
  using AdapterDemands = std::vector<std::pair<AdapterId, AdapterPolicy::Demand>>;

  struct Mail {
    std::vector<std::list<Choice>> requests;
    std::vector<Errand> errands;
    bool any_cancelled = false;  // Of these requests or earlier ones.
    Clock::time_point time;
  };

  // For any thread.

  const Channel::Flag& cancellations() const { return cancellations_; }
  void post(std::list<Choice> request);   // Throws once the engine has failed.
  std::future<void> post(Errand errand);  // Its promise is broken if the engine fails first.
  void wake();

  EngineStats stats() const;
  AdapterDemands adapter_demands() const;
  std::vector<std::int64_t> drafts_by_accepted_tokens() const;

  // For the engine's thread.

  // Waits for news, but no longer than `patience`, and replaces `mail` with it. A cancellation is no news.
  // The time from then until the next call, or until end_step(), counts as a step.
  void take(Mail& mail, std::optional<std::chrono::milliseconds> patience, const std::stop_token& stop);
  void end_step();

  void publish(const EngineStats& stats, const AdapterPolicy& adapters,
               const std::vector<std::int64_t>& drafts_by_accepted_tokens);
  void fail(const std::string& cause);

 private:
  const Channel::Flag cancellations_ = std::make_shared<std::atomic<bool>>();

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable_any arrived_;
  bool has_news_ = false;
  std::vector<std::list<Choice>> requests_;
  std::vector<Errand> errands_;
  int choices_ = 0;  // Of requests_.
  EngineStats stats_;
  AdapterDemands adapter_demands_;
  std::vector<std::int64_t> drafts_by_accepted_tokens_;
  std::optional<Clock::time_point> step_start_;
  std::optional<std::string> failure_;
};

}  // namespace quire
