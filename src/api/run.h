#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <vector>

#include "api/choice_decoder.h"
#include "api/job.h"
#include "api/metrics.h"
#include "engine/step_loop.h"

namespace quire::api {

// A Job in the engine. Destroying it cancels what is unfinished.
class Run final : RequestWatcher {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // `job` must have passed check_job.
  Run(Job job, StepLoop& engine, const Tokenizer& tokenizer, Metrics& metrics, Allowance& allowance);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  // Waits up to `timeout`, and returns a Delta for each new token that shows anything.
  std::vector<Delta> next(std::chrono::milliseconds timeout);

  bool done() const { return generation_->done() && backlog_.empty(); }
  const Job& job() const { return job_; }
  const Usage& usage() const { return account_.usage; }
  const Account& account() const { return account_; }

 private:
  struct Progress {
    ChoiceDecoder decoder;
    TimePoint last_update;
  };

  bool may_leave_unread(std::size_t bytes) override;
  void generation_ended() override { allowance_->leave_queue(); }

  void fill_backlog(std::chrono::milliseconds timeout);
  Delta decode(Update update);
  void record_start(const Update& first);

  Job job_;
  const Tokenizer* tokenizer_;
  Metrics* metrics_;
  Allowance* allowance_;
  std::atomic<bool> overflowed_ = false;
  StopMatcher stops_;                        // Each choice takes a copy, which shares its tables.
  std::optional<RequestHandle> generation_;  // It goes first, as it may call the watcher until then.
  std::deque<Update> backlog_;
  std::size_t backlog_bytes_ = 0;
  std::vector<bool> finished_;       // By choice.
  std::map<int, Progress> started_;  // Only those under way: thousands more may be waiting.
  Account account_;
};

}  // namespace quire::api
