#include "grammar/grammar_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/machine.h"

namespace quire {
namespace {

constexpr std::size_t kCacheBytes = 384 << 20;
constexpr std::size_t kBytesOfAnEntry = 4096;  // Besides its grammar.

}  // namespace

GrammarCache::GrammarCache(Tokens tokens, int max_seconds)
    : tokens_(std::move(tokens)),
      max_seconds_(max_seconds),
      compiling_(std::clamp(usable_cores() / 4, 2, 4)) {}

std::shared_ptr<const Grammar> GrammarCache::compile(const grammar::Constraint& constraint,
                                                     std::string_view tenant,
                                                     const std::function<void()>& check_wanted) {
  const std::string key = constraint.key();
  if (const std::size_t bytes = key.size() - constraint.lead.size(); bytes > grammar::kMaxSourceBytes) {
    throw grammar::BadConstraint(
        {}, fmt::format("it has {} bytes, and the limit is {}", bytes, grammar::kMaxSourceBytes));
  }
  const std::shared_ptr<Entry> entry = entry_for(Sha256().add(fmt::format("{:?}", tenant)).add(key).finish());
  const Lane::Ticket ticket(entry->lane, tenant);
  ticket.wait_for_turn(check_wanted);
  if (entry->refusal) throw grammar::BadConstraint(*entry->refusal);
  if (entry->grammar) return entry->grammar;

  const Lane::Ticket turn(compiling_, tenant);
  turn.wait_for_turn(check_wanted);
  std::call_once(has_vocabulary_,
                 [&] { vocabulary_ = std::make_shared<const grammar::Vocabulary>(tokens_()); });
  try {
    entry->grammar = grammar::compile(constraint, vocabulary_, {max_seconds_, check_wanted});
  } catch (const grammar::BadConstraint& refusal) {
    entry->refusal = refusal;
    throw;
  }
  const std::scoped_lock lock(mutex_);
  count_bytes(*entry, entry->grammar->memory_bytes);
  return entry->grammar;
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
