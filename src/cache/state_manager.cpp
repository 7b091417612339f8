#include "cache/state_manager.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace quire {
namespace {

// A trail has a snapshot whenever the sequence has grown by a quarter, so its length is logarithmic.
int next_in_trail(int pages) {
  constexpr int kLeastPagesBetween = 8;
  return pages + std::max(pages / 4, kLeastPagesBetween);
}

// The first `known` pages are equal.
int common_pages(std::span<const Digest> one, std::span<const Digest> other, int known) {
  const auto more = std::views::iota(known + 1, static_cast<int>(std::min(one.size(), other.size())));
  const auto end = std::ranges::partition_point(more, [&](int pages) { return one[pages] == other[pages]; });
  return known + static_cast<int>(end - more.begin());
}

}  // namespace

SequenceState::SequenceState(std::list<SequenceState*>& running, const std::vector<Digest>& chain)
    : running_(&running), place_in_running_(running.insert(running.end(), this)), chain_(&chain) {}

SequenceState::~SequenceState() { running_->erase(place_in_running_); }

StateSlice SequenceState::run_to(Model model, int end) {
  StateSlice slice{.from = places_[model]};
  const StatePlace own{slot_->id(), std::min(end, settled_)};
  StatePlace* save = slice.saves;
  for (const StatePlace& snapshot : snapshots_) {
    if (snapshot.position >= slice.from.position && snapshot.position < own.position) *save++ = snapshot;
  }
  *save = places_[model] = own;
  return slice;
}

void SequenceState::wish(Reason reason, int pages) {
  if (pages < next_pages_) return;
  const auto same = std::ranges::find(wishes_, pages, &Wish::pages);
  if (same == wishes_.end()) {
    wishes_.push_back({reason, pages});
  } else {
    same->reason = std::min(same->reason, reason);
  }
  std::ranges::sort(wishes_);
}

StateManager::StateManager(Options options, int page_tokens, bool prefix_caching)
    : pool_(options.slots),
      message_ends_(std::move(options.message_ends)),
      page_tokens_(page_tokens),
      prefix_caching_(prefix_caching) {}

bool StateManager::await_snapshot(std::span<const Digest> chain, int hit_pages) {
  for (SequenceState* other : running_) {
    const int first = std::max(hit_pages + 1, other->next_pages_);
    if (first > other->prompt_pages_ || first >= std::ssize(chain)) continue;
    const auto others_chain = std::span(*other->chain_).first(other->prompt_pages_ + 1);
    if (others_chain[first] != chain[first]) continue;
    const int common = common_pages(chain, others_chain, first);

    // It promises no more than one step can take.
    int promised = 0;
    bool is_useful = false;
    for (const auto& [reason, pages] : other->wishes_) {
      promised += reason == Reason::kAwaited;
      is_useful |= reason == Reason::kAwaited && pages >= first && pages <= common;
    }
    if (promised < SequenceState::kMaxSnapshotsInStep) {
      other->wish(Reason::kAwaited, common);
      return true;
    }
    if (is_useful) return true;
  }
  return false;
}

std::unique_ptr<SequenceState> StateManager::admit(const std::vector<Digest>& chain,
                                                   std::span<const Token> tokens, int hit_pages,
                                                   int cached_pages) {
  std::unique_ptr<SequenceState> state(new SequenceState(running_, chain));
  if (!prefix_caching_) return state;
  if (hit_pages > 0) {
    state->source_ = pool_.use(chain[hit_pages]);
    state->places_.fill({state->source_->id(), hit_pages * page_tokens_});
  }
  state->next_pages_ = hit_pages + 1;
  state->prompt_pages_ = (static_cast<int>(tokens.size()) - 1) / page_tokens_;
  state->trail_pages_ = next_in_trail(hit_pages);

  const auto wish_before = [&](Reason reason, std::ptrdiff_t position) {
    state->wish(reason, std::min(static_cast<int>(position) / page_tokens_, state->prompt_pages_));
  };
  state->wish(Reason::kBranch, cached_pages);
  state->wish(Reason::kPromptEnd, state->prompt_pages_);
  if (const auto first = std::ranges::find_first_of(tokens, message_ends_); first != tokens.end()) {
    wish_before(Reason::kFirstMessage, first + 1 - tokens.begin());
    const auto last = std::ranges::find_first_of(std::views::reverse(tokens), message_ends_);
    wish_before(Reason::kLastMessage, last.base() - tokens.begin());
  }
  return state;
}

bool StateManager::give_slot(SequenceState& state) {
  if (!state.slot_) state.slot_ = pool_.allocate();
  return state.slot_.has_value();
}

// A snapshot lies before `settled`, where even a step that runs ahead knows the tokens that name it.
void StateManager::plan(SequenceState& state, int settled) {
  state.settled_ = settled;
  state.snapshots_.clear();
  state.touches_snapshots_ = state.source_.has_value();
  if (state.source_) in_step_.push_back(*std::exchange(state.source_, std::nullopt));

  const int last = (settled - 1) / page_tokens_;
  if (!prefix_caching_ || last < state.next_pages_) return;
  state.wish(Reason::kProgress, last);
  state.next_pages_ = last + 1;
  const auto is_passed = [&](const Wish& wish) { return wish.pages <= last; };
  for (const Wish& wish : state.wishes_) {
    if (is_passed(wish) && std::ssize(state.snapshots_) < SequenceState::kMaxSnapshotsInStep)
      take_snapshot(state, wish);
  }
  std::erase_if(state.wishes_, is_passed);
  std::ranges::sort(state.snapshots_, {}, &StatePlace::position);
  state.touches_snapshots_ |= !state.snapshots_.empty();
}

void StateManager::take_snapshot(SequenceState& state, Wish wish) {
  const std::vector<Digest>& chain = *state.chain_;
  if (const int earlier = std::exchange(state.progress_pages_, 0); earlier > 0) {
    const bool keeps_trail = earlier >= state.trail_pages_;
    if (keeps_trail) state.trail_pages_ = next_in_trail(earlier);
    pool_.supersede(chain[earlier], keeps_trail);
  }
  const bool is_progress = wish.reason == Reason::kProgress;
  if (pool_.has(chain[wish.pages])) {
    if (!is_progress) in_step_.push_back(pool_.use(chain[wish.pages]));
    return;
  }
  const auto in_prompt = wish.reason == Reason::kAwaited ? StatePool::kAwaited : StatePool::kPromptPlace;
  std::optional<PageRef> slot = pool_.add(chain[wish.pages], is_progress ? StatePool::kProgress : in_prompt);
  if (!slot) return;
  if (is_progress) state.progress_pages_ = wish.pages;
  state.snapshots_.push_back({slot->id(), wish.pages * page_tokens_});
  in_step_.push_back(std::move(*slot));
}

}  // namespace quire
