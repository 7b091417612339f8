#include "engine/state_budget.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "base/size_text.h"

namespace quire {
namespace {

// Eviction looks at every slot, and only a tiny model's cache has room for more.
constexpr int kPlentyOfSlots = 1024;

}  // namespace

StateBudget choose_state_budget(const EngineOptions& options, std::int64_t bytes, const CacheNeeds& needs,
                                int most_sequences) {
  const bool takes_snapshots = options.enable_prefix_caching;
  const auto slots_beside = [&](std::int64_t pages) {
    return (bytes - std::max(pages, needs.least_pages)) / needs.slot;
  };
  const std::int64_t least = 1 + takes_snapshots;
  if (slots_beside(0) < least) {
    fail("the cache has {}, but needs at least {}, since a sequence's recurrent state takes {}: {}",
         size_text(std::max<std::int64_t>(bytes, 0)), size_text(least * needs.slot + needs.least_pages),
         size_text(needs.slot),
         options.kv_cache_memory_bytes ? "raise --kv-cache-memory-bytes" : needs.account);
  }

  std::int64_t slots = slots_beside(bytes / 2);
  const std::int64_t beside_context = slots_beside(needs.whole_context);
  if (options.max_model_len || beside_context >= kEnoughStateSlots) slots = std::min(slots, beside_context);
  if (options.max_num_seqs) {
    const std::int64_t wanted = most_sequences + (takes_snapshots ? 1 + most_sequences / 4 : 0);
    slots =
        std::max(slots, std::min(wanted, options.max_model_len ? beside_context : slots_beside(bytes / 4)));
  }
  slots = std::clamp<std::int64_t>(
      slots, least, takes_snapshots ? std::max(kPlentyOfSlots, 3 * most_sequences) : most_sequences);

  const std::int64_t for_snapshots = options.max_num_seqs ? 1 : (slots + 2) / 3;
  const int sequences = static_cast<int>(
      std::min<std::int64_t>(most_sequences, takes_snapshots ? slots - for_snapshots : slots));
  if (options.max_num_seqs && sequences < most_sequences) {
    spdlog::warn(
        "Lowering --max-num-seqs from {} to {}: a sequence's recurrent state takes {} of the cache's {} "
        "(--kv-cache-memory-bytes)",
        most_sequences, sequences, size_text(needs.slot), size_text(bytes));
  }
  return {static_cast<int>(slots), sequences};
}

}  // namespace quire
