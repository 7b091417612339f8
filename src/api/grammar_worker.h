// XGrammar cannot be interrupted, and a few bytes of a format can take it hours or gigabytes. So a format is
// first tried in another process, which can be killed. The result stays there: XGrammar takes twenty times as
// long to write and read one as to compile it again.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/child_process.h"

namespace quire::api {

// A program that has a Service must call run_grammar_worker() if this is its argv[0].
inline constexpr std::string_view kGrammarWorkerName = "quire-grammar-worker";
void run_grammar_worker();

// Tries one format at a time. Destroying it ends the work.
class GrammarWorker {
 public:
  // The arguments are GrammarCompiler's.
  GrammarWorker(const std::vector<std::string>& tokens, int threads);

  void start(const std::string& format);

  // Whether the trial ends within `timeout`.
  bool wait(std::chrono::milliseconds timeout) const { return process_.link().has_news(timeout); }

  // Once it has ended: why the format does not compile, or "" if it does. Throws a 503 if another try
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

}  // namespace quire::api
