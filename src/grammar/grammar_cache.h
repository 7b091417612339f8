#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/sha256.h"
#include "grammar/compile.h"
#include "grammar/lane.h"

namespace quire {

// Compiles constraints for one model, a few at once, and keeps the recent results, refusals too. Tenants take
// turns, and share no result, which would let one time what another has asked. Any number of threads may
// share one.
class GrammarCache {
 public:
  // Gives the tokens as a Vocabulary takes them. It is called at the first compilation: sorting them would
  // delay every start, and most never need it.
  using Tokens = std::function<std::vector<std::string>()>;

  GrammarCache(Tokens tokens, int max_seconds);

  // Throws a BadConstraint. `check_wanted` is called now and then, and may throw to give up.
  std::shared_ptr<const Grammar> compile(const grammar::Constraint& constraint, std::string_view tenant,
                                         const std::function<void()>& check_wanted);

 private:
  struct Entry {
    Digest key{};
    std::size_t bytes = 0;  // Guarded by mutex_.
    Lane lane{1};  // Of the requests that bring a new constraint together, only the first compiles it.
    // Guarded by `lane`.
    std::shared_ptr<const Grammar> grammar;
    std::optional<grammar::BadConstraint> refusal;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  std::shared_ptr<Entry> entry_for(const Digest& key);
  void count_bytes(Entry& entry, std::size_t bytes);

  Tokens tokens_;
  int max_seconds_;
  Lane compiling_;
  std::once_flag has_vocabulary_;
  std::shared_ptr<const grammar::Vocabulary> vocabulary_;

  std::mutex mutex_;
  Entries entries_;  // The latest used first.
  std::map<Digest, Entries::iterator> places_;
  std::size_t bytes_ = 0;
};

}  // namespace quire
