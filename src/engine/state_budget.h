// How a hybrid model's cache is divided between KV pages and slots of recurrent state.
#pragma once

#include <cstdint>
#include <string_view>

#include "quire/engine.h"

namespace quire {

// With this many slots, a whole context matters more than further ones.
inline constexpr int kEnoughStateSlots = 48;

// Sizes are in bytes.
struct CacheNeeds {
  std::int64_t slot = 0;
  std::int64_t least_pages = 0;    // One for each cache group.
  std::int64_t whole_context = 0;  // Its pages.
  std::string_view account;        // See MemoryUse.
};

struct StateBudget {
  int slots = 0;
  int sequences = 0;  // That run at once. The other slots are for snapshots.
};

// Slots get half of `bytes`, or what --max-model-len and then --max-num-seqs call for. `most_sequences` is
// the limit for a model without state. Fails with the sizes if not even one sequence can run.
StateBudget choose_state_budget(const EngineOptions& options, std::int64_t bytes, const CacheNeeds& needs,
                                int most_sequences);

}  // namespace quire
