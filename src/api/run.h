#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <vector>

#include "api/choice_decoder.h"
#include "api/job.h"
#include "api/metrics.h"

namespace quire::api {

// A Job in the engine. Destroying it cancels what is unfinished.
class Run {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // `job` must have passed check_job.
  Run(Job job, Engine& engine, const Tokenizer& tokenizer, Metrics& metrics);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  // Waits up to `timeout`, and returns a Delta for each new token that shows anything.
  std::vector<Delta> next(std::chrono::milliseconds timeout);

  bool done() const { return generation_.done() && backlog_.empty(); }
  const Job& job() const { return job_; }
  const Usage& usage() const { return account_.usage; }
  const Account& account() const { return account_; }

 private:
  struct Progress {
    ChoiceDecoder decoder;
    TimePoint last_update;
  };

  Delta decode(Update update);
  void record_start(const Update& first);

  Job job_;
  const Tokenizer* tokenizer_;
  Metrics* metrics_;
  StopMatcher stops_;  // Each choice takes a copy, which shares its tables.
  Generation generation_;
  std::deque<Update> backlog_;
  std::vector<bool> finished_;       // By choice.
  std::map<int, Progress> started_;  // Only those under way: thousands more may be waiting.
  Account account_;
};

}  // namespace quire::api
