#include "scheduler/scheduler.h"

#include <algorithm>

namespace quire {
namespace {

// Each that is passed over costs time in every step, so the search for one that can start ends here.
constexpr int kMostPassedOver = 8192;
constexpr int kMostShortOfPages = 8;

bool are_twins(const Sequence& one, const Sequence& other) {
  return one.request == other.request && one.tokens == other.tokens;
}

}  // namespace

void Scheduler::add(Sequence& sequence) {
  sequence.arrival = arrivals_++;
  waiting_.push_back(&sequence);
}

void Scheduler::remove(Sequence& sequence) {
  slow_lane_.leave(sequence);
  if (std::erase(running_, &sequence) == 0) waiting_.erase(std::ranges::find(waiting_, &sequence));
  sequence.table.release();
}

std::span<const Slice> Scheduler::plan() {
  // Not at commit(): after that, a draft model still computes the same tokens through the same table.
  for (Sequence* sequence : running_) blocks_->slide(sequence->table, sequence->computed);
  if (make_room_for_decodes()) admit();
  slow_lane_.release(running());

  slices_.clear();
  for (Sequence* sequence : running_) {
    if (sequence->pending() == 1 && !sequence->resting) slices_.push_back({sequence, 1});
  }
  const int decodes = static_cast<int>(slices_.size());
  for (Sequence* sequence : running_) {
    if (sequence->pending() > 1) slices_.push_back({sequence, 0});
  }
  const int left = limits_.step_tokens - decodes;
  share_among_prompts(std::span(slices_).subspan(decodes),
                      decodes > 0 ? std::min(left, limits_.chunk_beside_decodes) : left);
  std::erase_if(slices_, [](const Slice& slice) { return slice.tokens == 0; });
  add_drafts(std::span(slices_).first(decodes));
  return slices_;
}

void Scheduler::commit() {
  for (const Slice& slice : slices_) mark_computed(*slice.sequence, slice.sequence->computed + slice.tokens);
}

// What rejected drafts wrote lies beyond `computed`, where a slot may hold anything.
void Scheduler::settle_drafts(const Slice& slice) {
  if (slice.drafts == 0) return;
  const int tokens = static_cast<int>(slice.sequence->tokens.size());
  mark_computed(*slice.sequence, std::max(slice.sequence->computed, tokens - 1));
  blocks_->shrink(slice.sequence->table, slice.sequence->computed);
}

void Scheduler::mark_computed(Sequence& sequence, int tokens) {
  sequence.computed = tokens;
  blocks_->publish(sequence.table, std::span(sequence.tokens).first(tokens));
}

// Returns whether that took no preemption.
bool Scheduler::make_room_for_decodes() {
  const int before = running();
  for (int i = 0; i < running();) {
    if (blocks_->grow(running_[i]->table, static_cast<int>(running_[i]->tokens.size()))) {
      ++i;
    } else {
      preempt_newest();
    }
  }
  return running() == before;
}

void Scheduler::preempt_newest() {
  Sequence* newest = running_.back();
  running_.pop_back();
  slow_lane_.leave(*newest);
  newest->table.release();
  newest->computed = 0;
  waiting_.push_front(newest);
  ++totals_.preemptions;
}

void Scheduler::admit() {
  using Admission = BlockManager::Admission;
  // A sequence that is passed over keeps its place.
  int passed_over = 0;
  int short_of_pages = 0;
  while (passed_over < std::min(waiting(), kMostPassedOver) && running() < limits_.running_sequences) {
    Sequence& sequence = *waiting_[passed_over];
    if (passed_over > 0 && are_twins(sequence, *waiting_[passed_over - 1])) {
      ++passed_over;
      continue;
    }
    const Admission admission = blocks_->admit(sequence.table, sequence.tokens, sequence.first_wanted);
    if (admission.outcome == Admission::kAdmitted) {
      start(passed_over, admission.cached_tokens);
      continue;
    }
    if (admission.outcome == Admission::kShortOfPages) {
      if (admission.missing_pages <= pages_of_later_arrivals(sequence)) return;
      if (++short_of_pages == kMostShortOfPages) return;
    }
    ++passed_over;
  }
}

void Scheduler::start(int place_in_queue, int cached_tokens) {
  Sequence& sequence = *waiting_[place_in_queue];
  sequence.computed = cached_tokens;
  if (!sequence.cached_tokens) {
    sequence.cached_tokens = cached_tokens;
    totals_.queried_tokens += std::ssize(sequence.tokens);
    totals_.cached_tokens += cached_tokens;
  }
  running_.push_back(&sequence);
  const auto next = waiting_.erase(waiting_.begin() + place_in_queue);

  if (turn_.request != sequence.request) turn_ = {.request = sequence.request};
  if (++turn_.admitted < kTurnSequences) return;
  turn_.admitted = 0;
  const auto is_anothers = [&](const Sequence* other) { return other->request != sequence.request; };
  std::rotate(next, std::find_if(next, waiting_.end(), is_anothers), waiting_.end());
}

// A shared page counts for each holder, which can only end the passing sooner.
int Scheduler::pages_of_later_arrivals(const Sequence& sequence) const {
  std::size_t pages = 0;
  for (const Sequence* other : running_) {
    if (other->arrival > sequence.arrival) pages += other->table.pages().size();
  }
  return static_cast<int>(pages);
}

// `prompts` are oldest first, and have no tokens yet.
void Scheduler::share_among_prompts(std::span<Slice> prompts, int budget) {
  if (prompts.empty()) return;
  const auto unserved = [](const Slice& slice) { return slice.sequence->pending() - slice.tokens; };
  const auto serve = [&](Slice& slice, int most) {
    const int tokens = std::min(unserved(slice), most);
    slice.tokens += tokens;
    budget -= tokens;
  };
  serve(prompts.front(), (budget + 1) / 2);
  for (; budget > 0 && !prompts.empty(); prompts = prompts.subspan(1)) {
    const auto shortest = std::ranges::min_element(prompts, {}, unserved);
    std::rotate(prompts.begin(), shortest, shortest + 1);
    serve(prompts.front(), budget);
  }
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

}  // namespace quire
