#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "grammar/compile_worker.h"
#include "grammar/grammar.h"
#include "grammar/lane.h"

namespace quire {

struct CompileResult {
  std::shared_ptr<const Grammar> grammar;
  std::string refusal;  // The cause, if there is no grammar.
};

struct Requester {
  std::string_view tenant;             // Tenants take turns.
  std::function<void()> check_wanted;  // Called now and then. It throws to give up.
};

// Compiles structural tags within limits of time and memory, a few at once. Each first gets a second in the
// quick lane, so that a usual one never waits for a slow one to end. Any number of threads may share one.
class CompilePool {
 public:
  // `tokens` are as GrammarCompiler takes them.
  CompilePool(std::vector<std::string> tokens, std::chrono::seconds max_cpu_time);

  // Throws WorkerLost if another try might end otherwise.
  CompileResult compile(const std::string& tag, const Requester& requester);

 private:
  std::unique_ptr<CompileWorker> start(const std::string& tag);
  CompileResult finish(std::unique_ptr<CompileWorker> worker, const std::string& tag);

  std::vector<std::string> tokens_;
  int threads_;
  GrammarCompiler compiler_;  // Only for what a worker has compiled within the limits.
  std::chrono::seconds max_cpu_time_;
  Lane quick_lane_, slow_lane_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<CompileWorker>> idle_;  // They keep the masks of the rules that they have seen.
};

}  // namespace quire
