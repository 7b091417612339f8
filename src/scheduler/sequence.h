#pragma once

#include <cstdint>
#include <limits>
#include <list>
#include <optional>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "cache/block_manager.h"
#include "kernels/lora.h"
#include "scheduler/draft_policy.h"

namespace quire {

struct RequestShare;

// Never the same for two adapters.
using AdapterId = std::int64_t;
inline constexpr AdapterId kBaseModel = 0;

// There are no prefill and decode phases: `computed` catches up with `tokens`, and the owner appends a
// token whenever it has. A decode is a sequence that is one token behind. So is one that has caught up
// at a plan: its next token is being sampled by the step in flight.
struct Sequence {
  std::vector<Token> tokens;
  int max_length = std::numeric_limits<int>::max();  // The owner appends no token beyond this many.
  int first_wanted = 0;      // The first position whose logits the owner still wants. Below tokens.size().
  DraftOutlook outlook;      // For when it is next a decode.
  bool resting = false;      // It gets no slice, but keeps its slot and its pages.
  bool may_sit_out = false;  // The last token of a slice may be left out of its commit, and computed again.
  const void* request = nullptr;  // The same for sequences that were asked for together.
  std::string_view tenant;        // Whose request that is.
  int prompt = 0;                 // The same for those of a request that begin with the same tokens.
  AdapterId adapter = kBaseModel;
  std::string_view adapter_name;  // For the metrics.

  // The scheduler's to write:
  std::int64_t arrival = 0;                 // Larger for those that were added later,
  std::int64_t admission = 0;               // and for those that were last admitted later.
  std::optional<std::int64_t> short_since;  // The first admission after this wait found it short of pages.
  std::optional<std::int64_t> guest_of;     // The arrival of the sequence whose pages it has on loan.
  bool is_running = false;
  int computed = 0;                  // Tokens whose keys and values are in `table` before the next step runs.
  std::optional<int> cached_tokens;  // What the prefix cache supplied when it was first admitted.
  int adapter_slot = kNoAdapter;     // While it runs.
  BlockTable table;
  RequestShare* share = nullptr;  // Null unless the scheduler has the sequence.
  std::list<Sequence*>::iterator place_in_queue;

  int pending() const { return static_cast<int>(tokens.size()) - computed; }
};

// The next `tokens` tokens of a sequence, and room after them for draft tokens.
struct Slice {
  Sequence* sequence = nullptr;
  int tokens = 0;
  int drafts = 0;
};

}  // namespace quire
