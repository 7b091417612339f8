#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "cache/block_manager.h"
#include "scheduler/adapter_policy.h"
#include "scheduler/draft_policy.h"
#include "scheduler/fair_queue.h"
#include "scheduler/prompt_budget.h"
#include "scheduler/sequence.h"

namespace quire {

struct SchedulerLimits {
  int step_tokens = 0;        // At most the cache layout's chunk.
  int running_sequences = 0;  // At most step_tokens.
  // Tokens of all prompts in a step that has decodes, each of which waits for the whole step.
  int chunk_beside_decodes = std::numeric_limits<int>::max();
  // An encoder's sequences hold no pages and cannot be cut. One that is longer than step_tokens runs alone.
  bool whole_sequences = false;
  int adapter_slots = 0;  // The running sequences have no more adapters.
};

// Continuous batching, with no thread, clock or device.
//
// Decodes go first, and prompts share the rest of a step's tokens as PromptBudget says. When pages run out,
// a sequence gives its own back and is recomputed later. That is never the oldest, so each ends as long as it
// fits the cache alone.
//
// Sequences are admitted in FairQueue's order, each when it has a slot and its prompt's pages. It may preempt
// for those a tenant or request that has more than its share. One that waits for a prefix which another is
// computing may be passed. So may one that is short of pages, for as long as it would still be short without
// those that came after it or have passed it. From then on the free pages are kept for it. Other tenants may
// still use them up to an equal share, but as its guests, which it preempts as soon as that lets it start.
//
// One whose adapter can have no slot is passed, for as long as AdapterPolicy says.
//
// Drafts come last, and get only the rows and pages that are left over. The pages are lent for one step,
// so drafts never keep a sequence waiting or preempt one.
//
// A step may be planned while the one before is in flight. That one needs no hold on its pages: steps run in
// order, so whoever gets a page next writes it only after all earlier steps are done with it, and whoever
// shares a page reads it only after it is written.
class Scheduler {
 public:
  // A request's turn, so that its choices find their prompt still cached. Whole sequences share nothing.
  static constexpr int kTurnSequences = 16;

  struct Totals {
    std::int64_t queried_tokens = 0;  // Of prompts, when first admitted.
    std::int64_t cached_tokens = 0;
    std::int64_t preemptions = 0;
  };

  Scheduler(BlockManager& blocks, SchedulerLimits limits, StepCosts costs = {})
      : blocks_(&blocks),
        limits_(limits),
        queue_(blocks, limits.whole_sequences ? 1 : kTurnSequences),
        adapters_(limits.adapter_slots, limits.running_sequences),
        draft_policy_(costs) {}

  // A sequence stays where it is until it is removed, which may be at any time.
  void add(Sequence& sequence);
  void remove(Sequence& sequence);

  // The next step, valid until the next call. It must run, and its tokens have their pages. Empty only if no
  // sequence has a token left to compute, or those that run all rest. A sequence whose token is in flight
  // must have no outlook for drafts. If that token is its last, it gives up its slot and its pages now.
  std::span<const Slice> plan();

  // Records that a slice will have run before the next plan's do, drafts apart. By now the owner has appended
  // any token that was in flight. A slice whose sequence has been removed is not committed. One that may sit
  // out may have lost its last token, and is not committed if that was its only one.
  void commit(const Slice& slice);

  // For each slice, once the owner has appended the drafts that it accepts and the token after them.
  void settle_drafts(const Slice& slice);

  // With no step in flight. They keep their order.
  void preempt_all();

  const AdapterPolicy& adapters() const { return adapters_; }
  int running() const { return static_cast<int>(queue_.running().size()); }
  int waiting() const { return queue_.waiting(); }
  const Totals& totals() const { return totals_; }

 private:
  void mark_computed(Sequence& sequence, int tokens);
  void release_spent_pages();
  void pack_whole_sequences();
  bool make_room_for_running();
  void preempt(Sequence& sequence);
  void admit(bool pages_ran_out);
  BlockManager::Admission claim_pages(Sequence& sequence);
  Sequence* guest_to_preempt(const Sequence& host, int missing_pages) const;
  void start(Sequence& sequence, int cached_tokens, const Sequence* host);
  int pages_of_overtakers(const Sequence& sequence) const;
  void add_drafts(std::span<Slice> decodes);
  bool has_state_slot(Sequence& sequence);
  void plan_states();

  BlockManager* blocks_;
  SchedulerLimits limits_;
  FairQueue queue_;
  AdapterPolicy adapters_;
  std::int64_t admissions_ = 0;
  PromptBudget prompt_budget_;
  std::vector<Slice> slices_;
  DraftPolicy draft_policy_;
  std::vector<DraftOutlook> outlooks_;
  Totals totals_;
};

}  // namespace quire
