#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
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

  // The scheduler's to write:
  int computed = 0;                  // Tokens whose keys and values are in `table`.
  std::optional<int> cached_tokens;  // What the prefix cache supplied when it was first admitted.
  BlockTable table;

  int pending() const { return static_cast<int>(tokens.size()) - computed; }
};

// The next `tokens` tokens of a sequence, and room after them for drafts: guesses at the tokens to come.
struct Slice {
  Sequence* sequence = nullptr;
  int tokens = 0;
  int drafts = 0;
};

struct SchedulerLimits {
  int step_tokens = 0;
  int running_sequences = 0;  // At most step_tokens.
};

// Continuous batching, with no thread, clock or device.
//
// Decodes go first. Prompts share the rest of a step's tokens: the oldest gets half, and the remainder
// goes to the shortest, so neither a long prompt nor a short one can starve. Sequences are admitted in
// order, each when its prompt's pages are free. When pages run out, the newest gives its own back and
// is recomputed later. So a sequence ends as long as it fits the cache alone.
//
// Drafts come last, and get only the rows and pages that are left over. The pages are lent for one step,
// so drafts never keep a sequence waiting or preempt one.
class Scheduler {
 public:
  struct Totals {
    std::int64_t queried_tokens = 0;  // Of prompts, when first admitted.
    std::int64_t cached_tokens = 0;
    std::int64_t preemptions = 0;
  };

  Scheduler(BlockManager& blocks, SchedulerLimits limits, StepCosts costs = {})
      : blocks_(&blocks), limits_(limits), draft_policy_(costs) {}

  // A sequence stays where it is, and has a pending token at each plan(), until it is removed.
  void add(Sequence& sequence) { waiting_.push_back(&sequence); }
  void remove(Sequence& sequence);

  // The next step. Its tokens have their pages. Empty only if there is no sequence.
  std::span<const Slice> plan();

  // Records that the planned step has run, drafts apart. The plan stays readable until the next one.
  void commit();

  // For each slice, once the owner has appended the drafts that it accepts and the token after them.
  void settle_drafts(const Slice& slice);

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  const Totals& totals() const { return totals_; }

 private:
  void mark_computed(Sequence& sequence, int tokens);
  bool make_room_for_decodes();
  void preempt_newest();
  void admit();
  static void share_among_prompts(std::span<Slice> prompts, int budget);
  void add_drafts(std::span<Slice> decodes);

  BlockManager* blocks_;
  SchedulerLimits limits_;
  std::vector<Sequence*> running_;  // Oldest first.
  std::deque<Sequence*> waiting_;   // Next first.
  std::vector<Slice> slices_;
  DraftPolicy draft_policy_;
  std::vector<DraftOutlook> outlooks_;
  Totals totals_;
};

}  // namespace quire
