#include "grammar/grammar_cache.h"

#include <fmt/format.h>

#include "grammar/structural_tag.h"

namespace quire {
namespace {

constexpr std::size_t kCacheBytes = 384 << 20;
constexpr std::size_t kBytesOfAnEntry = 4096;  // Besides its grammar.

}  // namespace

CompileResult GrammarCache::compile(const std::string& tag, const Requester& requester) {
  if (tag.size() > kMaxGrammarSourceBytes) {
    return {.refusal =
                fmt::format("it has {} bytes, and the limit is {}", tag.size(), kMaxGrammarSourceBytes)};
  }
  const std::shared_ptr<Entry> entry = entry_for(Sha256().add(tag).finish());
  const Lane::Ticket ticket(entry->lane, requester.tenant);
  ticket.wait_for_turn(requester.check_wanted);
  if (entry->result) return *entry->result;

  std::call_once(started_, [&] { pool_.emplace(vocabulary_(), max_cpu_time_); });
  CompileResult result = pool_->compile(tag, requester);
  entry->result = result;
  if (result.grammar) {
    const std::scoped_lock lock(mutex_);
    count_bytes(*entry, memory_bytes(*result.grammar));
  }
  return result;
}

std::shared_ptr<GrammarCache::Entry> GrammarCache::entry_for(const Digest& key) {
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
void GrammarCache::count_bytes(Entry& entry, std::size_t bytes) {
  entry.bytes += bytes;
  bytes_ += bytes;
  for (auto oldest = entries_.end(); bytes_ > kCacheBytes && oldest != entries_.begin();) {
    if ((--oldest)->use_count() > 1) continue;
    bytes_ -= (*oldest)->bytes;
    places_.erase((*oldest)->key);
    oldest = entries_.erase(oldest);
  }
}

}  // namespace quire
