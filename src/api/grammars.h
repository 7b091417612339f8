#pragma once

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "api/grammar_pool.h"
#include "api/job.h"
#include "base/sha256.h"
#include "text/tokenizer.h"

namespace quire::api {

// Compiles shapes for one model, and keeps the recent ones, refusals too. Any number of threads may share
// one.
class Grammars {
 public:
  // `tokenizer` must outlive this. `vocab_size` is the model's.
  Grammars(const Tokenizer& tokenizer, int vocab_size, std::chrono::seconds max_cpu_time)
      : tokenizer_(&tokenizer), vocab_size_(vocab_size), max_cpu_time_(max_cpu_time) {}

  // Throws InvalidRequest, which blames the shape's field.
  std::shared_ptr<const Grammar> compile(const Shape& shape, const Origin& origin);

 private:
  struct Entry {
    Digest key{};
    std::size_t bytes = 0;  // Guarded by mutex_.
    Lane lane{1};           // Of the requests that bring a new shape together, only the first compiles it.
    std::optional<GrammarPool::Outcome> outcome;  // Guarded by `lane`.
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  GrammarPool::Outcome outcome_of(const std::string& format, const Origin& origin);
  std::shared_ptr<Entry> entry_for(const Digest& key);
  void count_bytes(Entry& entry, std::size_t bytes);
  GrammarPool& pool();

  const Tokenizer* tokenizer_;
  int vocab_size_;
  std::chrono::seconds max_cpu_time_;
  std::once_flag started_;  // Sorting the vocabulary would delay every start, and most never need it.
  std::optional<GrammarPool> pool_;

  std::mutex mutex_;
  Entries entries_;  // The latest used first.
  std::map<Digest, Entries::iterator> places_;
  std::size_t bytes_ = 0;
};

}  // namespace quire::api
