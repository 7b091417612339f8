// XGrammar cannot be interrupted, and a few bytes of a tag can take it hours or gigabytes. So a structural
// tag is first tried in another process, which can be killed. The result stays there: XGrammar takes twenty
// times as long to write and read one as to compile it again.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/child_process.h"

namespace quire {

// A program that compiles grammars must call run_grammar_worker() if this is its argv[0].
inline constexpr std::string_view kGrammarWorkerName = "quire-grammar-worker";
void run_grammar_worker();

// No fault of the tag's.
struct WorkerLost : std::runtime_error {
  WorkerLost() : runtime_error("The process that compiles grammars was killed, or ran out of memory.") {}
};

// Tries one tag at a time. Destroying it ends the work.
class CompileWorker {
 public:
  // The arguments are GrammarCompiler's.
  CompileWorker(const std::vector<std::string>& tokens, int threads);

  void start(const std::string& tag);

  // Whether the trial ends within `timeout`.
  bool wait(std::chrono::milliseconds timeout) const { return process_.link().has_news(timeout); }

  // Once it has ended: why the tag does not compile, or "" if it does. Throws WorkerLost if another try
  // might end otherwise.
  std::string take_refusal() const;

  std::chrono::nanoseconds cpu_time() const { return process_.cpu_time() - cpu_time_at_start_; }
  std::int64_t resident_bytes() const { return process_.resident_bytes(); }

  // Between two trials: whether the process has died.
  bool is_gone() const { return wait({}); }

 private:
  ChildProcess process_{std::string(kGrammarWorkerName)};
  std::chrono::nanoseconds cpu_time_at_start_{};
};

}  // namespace quire
