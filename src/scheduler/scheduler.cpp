#include "scheduler/scheduler.h"

#include <algorithm>
#include <ranges>

namespace quire {

void Scheduler::add(Sequence& sequence) {
  queue_.add(sequence);
  adapters_.add(sequence);
}

void Scheduler::remove(Sequence& sequence) {
  if (!sequence.share) return;  // It left when its last token was in flight.
  adapters_.remove(sequence);
  queue_.remove(sequence);
  sequence.table.release();
}

std::span<const Slice> Scheduler::plan() {
  release_spent_pages();
  slices_.clear();
  if (limits_.whole_sequences) {
    pack_whole_sequences();
    return slices_;
  }
  admit(/*pages_ran_out=*/!make_room_for_running());
  queue_.end_round();
  if (running() == 0 && adapters_.drop_claim()) {  // The search has ended before it came to the claimant.
    admit(/*pages_ran_out=*/false);
    queue_.end_round();
  }

  for (Sequence* sequence : queue_.running()) {
    if (sequence->pending() <= 1 && !sequence->resting && has_state_slot(*sequence))
      slices_.push_back({sequence, 1});
  }
  const int decodes = static_cast<int>(slices_.size());
  for (Sequence* sequence : queue_.running()) {
    if (sequence->pending() > 1 && !sequence->resting) slices_.push_back({sequence, 0});
  }
  const int left = limits_.step_tokens - decodes;
  prompt_budget_.divide(std::span(slices_).subspan(decodes),
                        decodes > 0 ? std::min(left, limits_.chunk_beside_decodes) : left);
  std::erase_if(slices_,
                [&](const Slice& slice) { return slice.tokens == 0 || !has_state_slot(*slice.sequence); });
  add_drafts(std::span(slices_).first(decodes));
  if (blocks_->states()) plan_states();
  return slices_;
}

void Scheduler::commit(const Slice& slice) {
  mark_computed(*slice.sequence, slice.sequence->computed + slice.tokens);
}

// What rejected drafts wrote lies beyond `computed`, where a slot may hold anything.
void Scheduler::settle_drafts(const Slice& slice) {
  if (slice.drafts == 0) return;
  const int tokens = static_cast<int>(slice.sequence->tokens.size());
  mark_computed(*slice.sequence, std::max(slice.sequence->computed, tokens - 1));
  blocks_->shrink(slice.sequence->table, slice.sequence->computed);
}

void Scheduler::preempt_all() {
  while (running() > 0) preempt(*queue_.running().back());
  queue_.end_round();
}

void Scheduler::mark_computed(Sequence& sequence, int tokens) {
  sequence.computed = tokens;
  blocks_->publish(sequence.table, std::span(sequence.tokens).first(tokens));
}

// Not at commit(): after that, a draft model still computes the same tokens through the same table.
void Scheduler::release_spent_pages() {
  for (auto next = queue_.running().begin(); next != queue_.running().end();) {
    Sequence& sequence = **next++;
    if (sequence.pending() == 0 && sequence.computed + 1 >= sequence.max_length) {
      remove(sequence);
    } else {
      blocks_->slide(sequence.table, sequence.computed);
    }
  }
}

// Nothing passes the first that does not fit, so that one starts the next step.
void Scheduler::pack_whole_sequences() {
  int tokens = 0;
  while (Sequence* sequence = queue_.next()) {
    tokens += sequence->pending();
    if (running() == limits_.running_sequences || (tokens > limits_.step_tokens && running() > 0)) return;
    start(*sequence, 0, nullptr);
    slices_.push_back({sequence, sequence->pending()});
  }
}

// For each decode's token and each prompt's next chunk. Returns whether that took no preemption.
bool Scheduler::make_room_for_running() {
  const int before = running();
  for (auto next = queue_.running().begin(); next != queue_.running().end();) {
    Sequence& sequence = **next;
    if (blocks_->grow(sequence.table, sequence.computed + std::max(sequence.pending(), 1))) {
      ++next;
      continue;
    }
    Sequence& giver = queue_.first_to_give_way();
    if (&giver == &sequence) ++next;
    preempt(giver);
  }
  return running() == before;
}

void Scheduler::preempt(Sequence& sequence) {
  adapters_.preempt(sequence);
  queue_.preempt(sequence);
  sequence.table.release();
  sequence.computed = 0;
  ++totals_.preemptions;
}

// In a step in which pages ran out, only a sequence that is owed a slot may start.
void Scheduler::admit(bool pages_ran_out) {
  using Admission = BlockManager::Admission;
  const auto is_full = [&] { return running() == limits_.running_sequences; };
  const Sequence* host = nullptr;  // The one that the free pages are kept for.
  while (Sequence* sequence = queue_.next()) {
    // No other request of its tenant has a better claim to a slot.
    if ((is_full() || pages_ran_out) && !queue_.giver_of_slot(*sequence)) {
      queue_.pass_over_tenant(*sequence);
      continue;
    }
    if (!adapters_.may_start(*sequence)) {
      queue_.pass_over(*sequence, /*is_short_of_pages=*/false);
      continue;
    }
    if (host && !queue_.fits_equal_share(*sequence)) {
      queue_.pass_over(*sequence, /*is_short_of_pages=*/true);
      continue;
    }
    const Admission admission = claim_pages(*sequence);
    if (admission.outcome == Admission::kAdmitted) {
      if (is_full()) preempt(*queue_.giver_of_slot(*sequence));
      start(*sequence, admission.cached_tokens, host);
      continue;
    }
    const bool is_short = admission.outcome == Admission::kShortOfPages;
    if (is_short && !sequence->short_since) sequence->short_since = admissions_;
    if (is_short && !host && admission.missing_pages <= pages_of_overtakers(*sequence)) {
      host = sequence;
      queue_.put_before_running(*sequence);
      queue_.pass_over_tenant(*sequence);
    } else {
      queue_.pass_over(*sequence, is_short);
    }
  }
}

BlockManager::Admission Scheduler::claim_pages(Sequence& sequence) {
  while (true) {
    const auto admission = blocks_->admit(sequence.table, sequence.tokens, sequence.first_wanted);
    if (admission.outcome != BlockManager::Admission::kShortOfPages) return admission;
    Sequence* giver = guest_to_preempt(sequence, admission.missing_pages);
    if (!giver) giver = queue_.giver_of_pages(sequence, admission.missing_pages);
    if (!giver) return admission;
    preempt(*giver);
  }
}

// The last to have started, but none while all of them together would free too little.
Sequence* Scheduler::guest_to_preempt(const Sequence& host, int missing_pages) const {
  Sequence* last = nullptr;
  std::vector<const BlockTable*> tables;
  for (Sequence* other : queue_.running()) {
    if (other->guest_of != host.arrival) continue;
    last = other;
    tables.push_back(&other->table);
  }
  return blocks_->pages_held_only_by(tables) >= missing_pages ? last : nullptr;
}

void Scheduler::start(Sequence& sequence, int cached_tokens, const Sequence* host) {
  sequence.admission = admissions_++;
  sequence.short_since.reset();
  sequence.guest_of = host ? std::optional(host->arrival) : std::nullopt;
  sequence.computed = cached_tokens;
  if (!sequence.cached_tokens) {
    sequence.cached_tokens = cached_tokens;
    totals_.queried_tokens += std::ssize(sequence.tokens);
    totals_.cached_tokens += cached_tokens;
  }
  adapters_.start(sequence);
  queue_.start(sequence);
}

// A shared page counts for each holder, which can only end the passing sooner.
int Scheduler::pages_of_overtakers(const Sequence& sequence) const {
  int pages = 0;
  for (const Sequence* other : queue_.running()) {
    if (other->arrival > sequence.arrival || other->admission >= sequence.short_since)
      pages += other->table.held_pages();
  }
  return pages;
}

void Scheduler::add_drafts(std::span<Slice> decodes) {
  outlooks_.clear();
  for (const Slice& slice : decodes) outlooks_.push_back(slice.sequence->outlook);
  int rows = 0;
  for (const Slice& slice : slices_) rows += slice.tokens;
  const std::span<const int> drafts = draft_policy_.share(outlooks_, rows, limits_.step_tokens);
  for (std::size_t i = 0; i < decodes.size(); ++i) {
    Slice& slice = decodes[i];
    const int tokens = static_cast<int>(slice.sequence->tokens.size());
    slice.drafts = drafts[i];
    while (slice.drafts > 0 && !blocks_->grow(slice.sequence->table, tokens + slice.drafts)) --slice.drafts;
  }
}

bool Scheduler::has_state_slot(Sequence& sequence) {
  return !blocks_->states() || blocks_->states()->give_slot(*sequence.table.state());
}

// Prompts first, since their snapshots are the more useful.
void Scheduler::plan_states() {
  for (const Slice& slice : std::views::reverse(slices_)) {
    Sequence& sequence = *slice.sequence;
    const int settled = sequence.computed + slice.tokens - (sequence.may_sit_out ? 1 : 0);
    blocks_->plan_state(sequence.table, sequence.tokens, settled);
  }
  blocks_->states()->end_plan();
}

}  // namespace quire
