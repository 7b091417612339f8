#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "api/grammar_worker.h"
#include "api/lane.h"
#include "api/service.h"
#include "grammar/grammar.h"

namespace quire::api {

// Compiles formats within limits of time and memory, a few at once. Each first gets a second in the quick
// lane, so that a usual one never waits for a slow one to end. Any number of threads may share one.
class GrammarPool {
 public:
  struct Outcome {
    std::shared_ptr<const Grammar> grammar;
    std::string refusal;  // The cause, if there is no grammar.
  };

  // `tokens` are as GrammarCompiler takes them.
  GrammarPool(std::vector<std::string> tokens, std::chrono::seconds max_cpu_time);

  Outcome compile(const std::string& format, const Origin& origin);

 private:
  std::unique_ptr<GrammarWorker> start(const std::string& format);
  Outcome finish(std::unique_ptr<GrammarWorker> worker, const std::string& format);

  std::vector<std::string> tokens_;
  int threads_;
  GrammarCompiler compiler_;  // Only for what a worker has compiled within the limits.
  std::chrono::seconds max_cpu_time_;
  Lane quick_lane_, slow_lane_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<GrammarWorker>> idle_;  // They keep the masks of the rules that they have seen.
};

}  // namespace quire::api
