#include "engine/step_loop.h"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "engine/choice.h"
#include "engine/drafter.h"
#include "engine/loaded_model.h"
#include "engine/waker.h"

namespace quire {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

constexpr std::chrono::milliseconds kLongestStall(10);

bool has_ended(const Slice& slice) { return choice_of(slice).finished(); }

std::unique_ptr<Drafter> make_drafter(const LoadedModel& model, MaskWorkers& masks) {
  if (model.draft) return make_model_drafter(model, masks);
  return model.most_drafts > 0 ? make_lookup_drafter(model.most_drafts) : nullptr;
}

}  // namespace

// The loop's thread alone touches the scheduler, the pages and the model; it meets the callers'
// threads at the inbox and at each request's channel, and never waits for one of them.
//
//   depth 0   plan n, forward n, finish n, collect n
//   depth 1   plan n, forward n, collect n - 1, finish n
//
// At depth 1 the device runs the layers of step n while the host delivers step n - 1 and masks are filled,
// and samples while the host plans step n + 1. A choice that turns out to have ended leaves both steps at
// once: its extra row is computed, but never committed or read. Scheduler says why its pages can be reused.
//
// A choice whose mask is late takes the row that samples out of its step in the same way, and rests until the
// mask is there. It then computes that row again, with the same bits.
class StepLoop::Impl {
 public:
  Impl(LoadedModel model, const Timing& timing)
      : model_(std::move(model)),
        blocks_(info().kv_cache_pages, model_.cache_layout(), model_.caches_prefixes,
                {.slots = model_.state_slots, .message_ends = info().end_tokens}),
        scheduler_(blocks_,
                   {.step_tokens = model_.step_tokens,
                    .running_sequences = info().max_num_seqs,
                    .chunk_beside_decodes = model_.chunk_beside_decodes,
                    .whole_sequences = model_.spec.encoder.has_value()},
                   model_.step_costs),
        drafter_(make_drafter(model_, masks_)),
        runs_ahead_(!drafter_ && (timing.depth ? *timing.depth > 0 : model_.may_run_ahead)),
        masks_(timing.mask_patience, timing.mask_delay, [this] { wake_for_mask(); }),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  RequestHandle submit(Request request, OutputConstraints constraints, RequestWatcher* watcher,
                       std::optional<Pooling> pooling = {}) {
    const auto accepted = std::make_shared<AcceptedRequest>(std::move(request), std::move(constraints),
                                                            info(), cancellations_, watcher);
    accepted->pooling = std::move(pooling);
    std::list<Choice> choices;
    for (int index = 0; index < accepted->channel.open_choices; ++index) {
      const auto place =
          choices.emplace(choices.end(), accepted, index, info().max_model_len, model_.drawable_tokens);
      place->place = place;
      place->tenant = accepted->request.tenant;
      place->prompt = index / accepted->request.n;
    }
    {
      const std::scoped_lock lock(mutex_);
      if (failure_) throw std::runtime_error(*failure_);
      choices_in_inbox_ += static_cast<int>(choices.size());
      inbox_.push_back(std::move(choices));
    }
    arrived_.notify_one();
    return RequestHandle({accepted, &accepted->channel});
  }

  RequestHandle pool(PoolingRequest inputs, RequestWatcher* watcher) {
    Pooling pooling(model_.spec, std::move(inputs));
    Request request = pooling.take_request();
    return submit(std::move(request), {}, watcher, std::move(pooling));
  }

  const EngineInfo& info() const { return model_.info; }

  EngineStats stats() const {
    const std::scoped_lock lock(mutex_);
    EngineStats stats = published_stats_;
    stats.waiting_sequences += choices_in_inbox_;
    if (step_start_) stats.step_seconds = seconds_since(*step_start_);
    return stats;
  }

  std::int64_t late_masks() const { return late_masks_; }
  PageMap page_map(int max_bins) const { return blocks_.pool().map(max_bins); }

 private:
  void run(const std::stop_token& stop) {
    try {
      while (wait_for_work(stop)) step();
      collect();
      fail_all("the engine has shut down");
    } catch (const std::exception& error) {
      spdlog::error("The engine has failed: {}", error.what());
      fail_all(fmt::format("the engine has failed: {}", error.what()));
    }
    if (model_.seat) model_.seat->leave();
  }

  bool wait_for_work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    step_start_.reset();
    const auto has_work = [&] { return is_in_flight_ || !choices_.empty() || !inbox_.empty(); };
    if (model_.seat && (is_stalled_ || !has_work())) model_.seat->leave();
    arrived_.wait(lock, stop, has_work);
    if (std::exchange(is_stalled_, false)) {
      // A cancellation wakes no one.
      arrived_.wait_for(lock, stop, kLongestStall, [&] { return has_new_mask_ || !inbox_.empty(); });
    }
    has_new_mask_ = false;
    step_start_ = Clock::now();
    published_stats_.waiting_sequences += std::exchange(choices_in_inbox_, 0);
    for (std::list<Choice>& choices : inbox_) {
      std::list<Choice>& kept = choices_[choices.front().request];
      kept.splice(kept.end(), choices);
      for (Choice& choice : kept) scheduler_.add(choice);
    }
    inbox_.clear();
    // Under the lock, so that no choice whose cancellation raised the flag is still in the inbox.
    const bool any_cancelled = cancellations_->exchange(false);
    lock.unlock();
    if (any_cancelled) drop_cancelled_choices();
    return !stop.stop_requested();
  }

  void step() {
    std::erase_if(resting_, [](Choice* choice) { return !(choice->resting = choice->is_masking()); });
    const std::span<const Slice> plan = scheduler_.plan();
    publish_stats();
    is_stalled_ = plan.empty() && !is_in_flight_ && !resting_.empty();
    if (plan.empty()) return collect();
    if (model_.seat) model_.seat->take();
    forward(plan);
    collect();
    finish();
    if (!runs_ahead_) collect();
  }

  void forward(std::span<const Slice> plan) {
    for (const Slice& slice : plan) choice_of(slice).mark_started(*step_start_);
    if (drafter_) drafter_->draft(plan);
    batch_.clear();
    for (const Slice& slice : plan) {
      choice_of(slice).add_to(batch_, slice.tokens);
      if (model_.has_state) choice_of(slice).add_state(batch_, SequenceState::kTarget);
    }
    forwarded_.assign(plan.begin(), plan.end());
    if (!is_in_flight_) start_masks();
    model_.backend->forward(batch_);
  }

  void start_masks() {
    for (const Slice& slice : forwarded_) {
      if (choice_of(slice).samples_a_token()) choice_of(slice).start_masks(masks_);
    }
    masks_.launch();
  }

  void wake_for_mask() {
    const std::scoped_lock lock(mutex_);
    has_new_mask_ = true;
    arrived_.notify_one();
  }

  void sit_out(Slice& slice) {
    Choice& choice = choice_of(slice);
    choice.drop_last_row();
    scheduler_.settle_drafts(slice);
    slice = {slice.sequence, slice.tokens - 1};
    resting_.push_back(&choice);
    ++late_masks_;
  }

  void finish() {
    masks_.wait();
    for (Slice& slice : forwarded_) {
      if (choice_of(slice).is_late()) sit_out(slice);
    }
    std::erase_if(forwarded_, [](const Slice& slice) { return slice.tokens == 0; });
    sampling_.clear();
    for (const Slice& slice : forwarded_) choice_of(slice).add_sampling(sampling_);
    if (!model_.spec.pooler) pad_sampling(sampling_, static_cast<int>(batch_.output_rows.size()));
    model_.backend->finish(sampling_);
    std::swap(in_flight_, forwarded_);
    is_in_flight_ = true;
    for (const Slice& slice : in_flight_) scheduler_.commit(slice);
  }

  // Waits for the step in flight, if there is one, and delivers its results.
  void collect() {
    if (!std::exchange(is_in_flight_, false)) return;
    const std::span<const SampleResult> results = model_.backend->wait();
    for (const Slice& slice : in_flight_) {
      advance(choice_of(slice), results);
      scheduler_.settle_drafts(slice);
    }
    if (drafter_) drafter_->review(in_flight_);
    for (const Slice& slice : in_flight_) {
      if (has_ended(slice)) scheduler_.remove(*slice.sequence);
    }
    in_flight_.clear();
    std::erase_if(forwarded_, has_ended);
    std::erase_if(resting_, std::mem_fn(&Choice::finished));
    start_masks();
    publish_stats();
    deliver();
  }

  void advance(Choice& choice, std::span<const SampleResult> results) {
    const int generated_before = choice.generated_tokens();
    const std::size_t updates_before = updates_.size();
    model_.spec.pooler ? choice.advance(model_.backend->pooled(), updates_)
                       : choice.advance(results, updates_);
    const std::size_t updates = updates_.size() - updates_before;
    if (updates > 0 || choice.finished()) outbox_.emplace_back(&choice, updates);
    if (updates > 0 && generated_before == 0) totals_.prompt_tokens += choice.counted_prompt_tokens();
    totals_.generated_tokens += choice.generated_tokens() - generated_before;
    totals_.drafted_tokens += choice.verdict().drafted;
    totals_.accepted_draft_tokens += choice.verdict().accepted;
  }

  // Also drops the choices that have finished.
  void deliver() {
    const auto now = Clock::now();
    for (Update& update : updates_) update.time = now;
    std::span<Update> unsent = updates_;
    for (const auto& [choice, updates] : outbox_) {
      std::shared_ptr<Channel> channel = choice->channel();
      channel->send(unsent.first(updates));
      unsent = unsent.subspan(updates);
      if (choice->failure()) channel->fail(choice->failure());
      if (choice->finished()) drop_finished(*choice);
      if (to_wake_.empty() || to_wake_.back() != channel) to_wake_.push_back(std::move(channel));
    }
    waker_.wake(to_wake_);
    outbox_.clear();
    updates_.clear();
  }

  void drop_finished(const Choice& choice) {
    const auto entry = choices_.find(choice.request);
    if (entry->second.size() == 1) choice.channel()->end();
    entry->second.erase(choice.place);
    if (entry->second.empty()) choices_.erase(entry);
  }

  void drop_cancelled_choices() {
    std::list<Choice> dropped;
    for (auto entry = choices_.begin(); entry != choices_.end();) {
      std::list<Choice>& choices = entry->second;
      const std::shared_ptr<Channel> channel = choices.front().channel();
      if (channel->has_cancellations.exchange(false)) {
        for (auto next = choices.begin(); next != choices.end();) {
          Choice& choice = *next++;
          if (!choice.cancelled() && !channel->overflowed) continue;
          choice.abandon();
          scheduler_.remove(choice);
          dropped.splice(dropped.end(), choices, choice.place);
        }
      }
      if (choices.empty()) channel->end();
      entry = choices.empty() ? choices_.erase(entry) : std::next(entry);
    }
    std::erase_if(in_flight_, has_ended);
    std::erase_if(resting_, std::mem_fn(&Choice::finished));
  }

  void publish_stats() {
    const PagePool& pool = blocks_.pool();
    EngineStats stats = totals_;
    stats.running_sequences = scheduler_.running();
    stats.waiting_sequences = scheduler_.waiting();
    if (pool.total_pages() > 0)
      stats.kv_cache_usage = 1 - static_cast<double>(pool.free_pages()) / pool.total_pages();
    stats.prefix_cache_queried_tokens = scheduler_.totals().queried_tokens;
    stats.prefix_cache_hit_tokens = scheduler_.totals().cached_tokens;
    stats.preemptions = scheduler_.totals().preemptions;
    const std::scoped_lock lock(mutex_);
    published_stats_ = stats;
  }

  void fail_all(const std::string& cause) {
    const std::scoped_lock lock(mutex_);
    failure_ = cause;
    step_start_.reset();
    published_stats_.failed = true;
    for (const auto& [request, choices] : choices_) choices.front().channel()->fail(cause);
    for (const std::list<Choice>& choices : inbox_) choices.front().channel()->fail(cause);
  }

  // The engine's thread owns these. Their vectors keep their capacity from step to step.
  const LoadedModel model_;
  BlockManager blocks_;
  Scheduler scheduler_;
  std::unique_ptr<Drafter> drafter_;                            // Null without speculation.
  const bool runs_ahead_;                                       // Drafts need the last token on the host.
  std::unordered_map<const void*, std::list<Choice>> choices_;  // By request. No list is empty.
  Batch batch_;
  Sampling sampling_;
  // Both lose the slices of choices that end, and may become empty.
  std::vector<Slice> forwarded_;  // Of the step between forward() and finish().
  std::vector<Slice> in_flight_;  // Of the step between finish() and collect(),
  bool is_in_flight_ = false;     // if there is one.
  std::vector<Choice*> resting_;  // For their masks.
  bool is_stalled_ = false;       // No others can run.
  std::atomic<std::int64_t> late_masks_ = 0;
  EngineStats totals_;                                   // Those that the scheduler does not keep.
  std::vector<Update> updates_;                          // Sent once the statistics include them.
  std::vector<std::pair<Choice*, std::size_t>> outbox_;  // Whose they are, and how many.
  Waker::Channels to_wake_;
  Waker waker_;

  const Channel::Flag cancellations_ = std::make_shared<std::atomic<bool>>();

  // mutex_ guards these.
  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::vector<std::list<Choice>> inbox_;  // A list for each request.
  int choices_in_inbox_ = 0;
  EngineStats published_stats_;
  std::optional<Clock::time_point> step_start_;  // The engine's thread, its one writer, reads it unlocked.
  std::optional<std::string> failure_;
  bool has_new_mask_ = false;

  MaskWorkers masks_;    // Its threads use mutex_.
  std::jthread thread_;  // Last, so that it starts after the rest and stops before it.
};

StepLoop::StepLoop(LoadedModel model, const Timing& timing)
    : impl_(std::make_unique<Impl>(std::move(model), timing)) {}

StepLoop::~StepLoop() = default;

RequestHandle StepLoop::submit(Request request, OutputConstraints constraints, RequestWatcher* watcher) {
  return impl_->submit(std::move(request), std::move(constraints), watcher);
}

RequestHandle StepLoop::pool(PoolingRequest request, RequestWatcher* watcher) {
  return impl_->pool(std::move(request), watcher);
}

const EngineInfo& StepLoop::info() const { return impl_->info(); }

EngineStats StepLoop::stats() const { return impl_->stats(); }

std::int64_t StepLoop::late_masks() const { return impl_->late_masks(); }

PageMap StepLoop::page_map(int max_bins) const { return impl_->page_map(max_bins); }

}  // namespace quire
