#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cache/block_manager.h"
#include "quire/engine.h"
#include "scheduler/draft_policy.h"

namespace quire {

// There are no prefill and decode phases: `computed` catches up with `tokens`, and the owner appends a
// token whenever it has. A decode is a sequence that is one token behind.
struct Sequence {
  std::vector<Token> tokens;
  int first_wanted = 0;  // The first position whose logits the owner still wants. Below tokens.size().
  DraftOutlook outlook;  // For when it is next a decode.
  const void* request = nullptr;  // The same for sequences that were asked for together.

  // The scheduler's to write:
  std::int64_t arrival = 0;          // How many were added before it.
  bool resting = false;              // In the slow lane.
  int computed = 0;                  // Tokens whose keys and values are in `table`.
  std::optional<int> cached_tokens;  // What the prefix cache supplied when it was first admitted.
  BlockTable table;

  int pending() const { return static_cast<int>(tokens.size()) - computed; }
};

}  // namespace quire
