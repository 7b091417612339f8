#include "api/grammars.h"

#include <fmt/format.h>

#include "api/limits.h"

namespace quire::api {
namespace {

constexpr std::size_t kCacheBytes = 384 << 20;
constexpr std::size_t kBytesOfAnEntry = 4096;  // Besides its grammar.

}  // namespace

std::shared_ptr<const Grammar> Grammars::compile(const Shape& shape, const Origin& origin) {
  const auto refusal = [&](std::string_view cause) {
    return InvalidRequest(shape.field,
                          fmt::format("'{}' cannot be made into a grammar: {}", shape.field, cause));
  };
  if (shape.format.size() > kMaxShapeBytes) {
    throw refusal(fmt::format("it has {} bytes, and the limit is {}", shape.format.size(), kMaxShapeBytes));
  }
  const GrammarPool::Outcome outcome = outcome_of(shape.format, origin);
  if (!outcome.grammar) throw refusal(outcome.refusal);
  return outcome.grammar;
}

GrammarPool::Outcome Grammars::outcome_of(const std::string& format, const Origin& origin) {
  const std::shared_ptr<Entry> entry = entry_for(Sha256().add(format).finish());
  const Lane::Ticket ticket(entry->lane, origin.tenant);
  ticket.wait_for_turn(origin.check_wanted);
  if (entry->outcome) return *entry->outcome;

  GrammarPool::Outcome outcome = pool().compile(format, origin);
  entry->outcome = outcome;
  if (outcome.grammar) {
    const std::scoped_lock lock(mutex_);
    count_bytes(*entry, memory_bytes(*outcome.grammar));
  }
  return outcome;
}

std::shared_ptr<Grammars::Entry> Grammars::entry_for(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto place = places_.find(key); place != places_.end()) {
    entries_.splice(entries_.begin(), entries_, place->second);
    return entries_.front();
  }
  auto entry = std::make_shared<Entry>();
  entry->key = key;
  places_[key] = entries_.insert(entries_.begin(), entry);
  count_bytes(*entry, kBytesOfAnEntry);
  return entry;
}

// An entry that a request holds is never dropped, so `entry` is among those kept.
void Grammars::count_bytes(Entry& entry, std::size_t bytes) {
  entry.bytes += bytes;
  bytes_ += bytes;
  for (auto oldest = entries_.end(); bytes_ > kCacheBytes && oldest != entries_.begin();) {
    if ((--oldest)->use_count() > 1) continue;
    bytes_ -= (*oldest)->bytes;
    places_.erase((*oldest)->key);
    oldest = entries_.erase(oldest);
  }
}

GrammarPool& Grammars::pool() {
  std::call_once(started_, [&] {
    std::vector<std::string> tokens(vocab_size_);
    for (Token id = 0; id < vocab_size_; ++id) {
      if (!tokenizer_->is_special(id)) tokens[id] = tokenizer_->bytes_of(id);
    }
    pool_.emplace(std::move(tokens), max_cpu_time_);
  });
  return *pool_;
}

}  // namespace quire::api
