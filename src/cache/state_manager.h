#pragma once

#include <array>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "cache/state_pool.h"
#include "kernels/gated_delta.h"

namespace quire {

class StateManager;

// The recurrent state of one running sequence. A slot holds the target's and a draft model's, which may stand
// at different positions.
class SequenceState {
 public:
  enum Model { kTarget, kDraft };

  SequenceState(const SequenceState&) = delete;
  SequenceState& operator=(const SequenceState&) = delete;
  ~SequenceState();

  // For the model's next slice in the planned step, which ends before position `end`.
  StateSlice run_to(Model model, int end);

  // Whether the planned step reads or saves a snapshot. A draft model may then not lag: it must have run to
  // the end of the step's slice before the next plan.
  bool touches_snapshots() const { return touches_snapshots_; }

 private:
  friend class StateManager;

  static constexpr int kMaxSnapshotsInStep = StateSlice::kMaxSaves - 1;

  // Why a snapshot is wanted, the most pressing first.
  enum class Reason { kAwaited, kBranch, kLastMessage, kFirstMessage, kPromptEnd, kProgress };

  // A snapshot after the first `pages` pages.
  struct Wish {
    Reason reason;
    int pages;

    auto operator<=>(const Wish&) const = default;
  };

  SequenceState(std::list<SequenceState*>& running, const std::vector<Digest>& chain);

  void wish(Reason reason, int pages);

  std::list<SequenceState*>* running_;
  std::list<SequenceState*>::iterator place_in_running_;
  const std::vector<Digest>* chain_;  // Its block table's.

  std::optional<PageRef> source_;     // The snapshot that it starts from, until its first step.
  std::optional<PageRef> slot_;       // Its own, from that step on.
  std::array<StatePlace, 2> places_;  // By Model.

  int settled_ = 0;           // Where the planned step saves it. No token before this can be taken back.
  int next_pages_ = 0;        // The first snapshot that it can still take.
  int prompt_pages_ = 0;      // The last that lies before a token that it was admitted with.
  std::vector<Wish> wishes_;  // In order.
  int progress_pages_ = 0;    // Its last snapshot of kProgress, or 0.
  int trail_pages_ = 0;       // The first of those that is to be kept.

  std::vector<StatePlace> snapshots_;  // Of the planned step, ascending.
  bool touches_snapshots_ = false;
};

// Gives each running sequence a slot of recurrent state, and takes the snapshots that prefix hits start from.
//
// A step saves a snapshot in passing, so none costs a step. A sequence takes at most these:
// - at the last page boundary before the end of its first message, of its last message, and of its prompt;
// - where its prompt leaves the cached pages of another;
// - where a waiting sequence leaves its prompt;
// - at its last page boundary, in place of the one before. That serves a next turn, and itself if it is
//   preempted. As its last pages are then the first to be evicted, it also leaves a sparse trail.
//
// A snapshot is in the cache as soon as its step is planned, so every step that is planned must run.
class StateManager {
 public:
  struct Options {
    int slots = 0;  // One for each running sequence, and with prefix caching at least one more.
    std::vector<Token> message_ends;
  };

  StateManager(Options options, int page_tokens, bool prefix_caching);
  StateManager(const StateManager&) = delete;
  StateManager& operator=(const StateManager&) = delete;

  // Throughout, `chain[n]` names the first n pages of a sequence.

  // Has a running sequence take a snapshot after more than `hit_pages` pages of `chain`, if one is yet to
  // compute them. Returns whether such a snapshot is on its way.
  bool await_snapshot(std::span<const Digest> chain, int hit_pages);

  // The sequence starts after `hit_pages`, where there is a snapshot unless that is 0. The KV cache had
  // `cached_pages` of its pages.
  std::unique_ptr<SequenceState> admit(const std::vector<Digest>& chain, std::span<const Token> tokens,
                                       int hit_pages, int cached_pages);

  // Planning a step is these three in turn, the first two for each slice.

  // Fails only if the last spare slots are snapshots that other sequences start from in this very step.
  bool give_slot(SequenceState& state);

  // The chain covers the pages before position `settled - 1`.
  void plan(SequenceState& state, int settled);

  void end_plan() { in_step_.clear(); }

  void forget_snapshots() { pool_.forget_all(); }

  const StatePool& pool() const { return pool_; }

 private:
  using Reason = SequenceState::Reason;
  using Wish = SequenceState::Wish;

  void take_snapshot(SequenceState& state, Wish wish);

  StatePool pool_;
  std::vector<Token> message_ends_;
  int page_tokens_;
  bool prefix_caching_;
  std::list<SequenceState*> running_;
  std::vector<PageRef> in_step_;  // The snapshots that the step reads or saves, so that it reuses none.
};

}  // namespace quire
