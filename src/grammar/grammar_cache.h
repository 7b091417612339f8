#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/sha256.h"
#include "grammar/compile_pool.h"

namespace quire {

// Compiles structural tags for one model, and keeps the recent results, refusals too. Any number of threads
// may share one.
class GrammarCache {
 public:
  // Gives the tokens as GrammarCompiler takes them. It is called at the first compilation: sorting them would
  // delay every start, and most never need it.
  using Vocabulary = std::function<std::vector<std::string>()>;

  GrammarCache(Vocabulary vocabulary, std::chrono::seconds max_cpu_time)
      : vocabulary_(std::move(vocabulary)), max_cpu_time_(max_cpu_time) {}

  // As CompilePool::compile.
  CompileResult compile(const std::string& tag, const Requester& requester);

 private:
  struct Entry {
    Digest key{};
    std::size_t bytes = 0;  // Guarded by mutex_.
    Lane lane{1};           // Of the requests that bring a new tag together, only the first compiles it.
    std::optional<CompileResult> result;  // Guarded by `lane`.
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  std::shared_ptr<Entry> entry_for(const Digest& key);
  void count_bytes(Entry& entry, std::size_t bytes);

  Vocabulary vocabulary_;
  std::chrono::seconds max_cpu_time_;
  std::once_flag started_;
  std::optional<CompilePool> pool_;

  std::mutex mutex_;
  Entries entries_;  // The latest used first.
  std::map<Digest, Entries::iterator> places_;
  std::size_t bytes_ = 0;
};

}  // namespace quire
