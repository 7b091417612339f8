#include "engine/step_loop.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <list>
#include <thread>

#include "base/error.h"
#include "engine/drafter.h"
#include "engine/fingerprint.h"
#include "engine/inbox.h"
#include "engine/open_requests.h"
#include "engine/waker.h"

namespace quire {
namespace {

// A cancellation wakes no one, so a loop that has requests but cannot run them looks this often.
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
class StepLoop::Impl final : Halted {
 public:
  Impl(LoadedModel model, const Timing& timing)
      : model_(std::move(model)),
        blocks_(info().kv_cache_pages, model_.cache_layout(), model_.caches_prefixes,
                {.slots = model_.state_slots, .message_ends = info().end_tokens}),
        scheduler_(blocks_,
                   {.step_tokens = model_.step_tokens,
                    .running_sequences = info().max_num_seqs,
                    .chunk_beside_decodes = model_.chunk_beside_decodes,
                    .whole_sequences = model_.spec.encoder.has_value(),
                    .adapter_slots = model_.adapters->slots()},
                   model_.step_costs),
        drafter_(make_drafter(model_, masks_)),
        runs_ahead_(!drafter_ && (timing.depth ? *timing.depth > 0 : model_.may_run_ahead)),
        masks_(timing.mask_patience, timing.mask_delay, [this] { inbox_.wake(); }),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  RequestHandle submit(Request request, OutputConstraints constraints, RequestWatcher* watcher,
                       std::optional<Pooling> pooling = {}) {
    std::shared_ptr<const NamedAdapter> adapter = model_.adapters->find(request.adapter);
    if (!adapter && !request.adapter.empty()) {
      throw InvalidRequest("adapter", fmt::format("The adapter '{:.200}' is not loaded.", request.adapter));
    }
    const auto accepted =
        std::make_shared<AcceptedRequest>(std::move(request), std::move(constraints), std::move(adapter),
                                          info(), inbox_.cancellations(), watcher);
    accepted->pooling = std::move(pooling);
    std::list<Choice> choices;
    for (int index = 0; index < accepted->channel.open_choices; ++index) {
      const auto place =
          choices.emplace(choices.end(), accepted, index, info().max_model_len, model_.drawable_tokens);
      place->place = place;
      place->tenant = accepted->request.tenant;
      place->prompt = index / accepted->request.n;
      place->adapter = accepted->adapter ? accepted->adapter->id : kBaseModel;
      place->adapter_name = accepted->request.adapter;
    }
    inbox_.post(std::move(choices));
    return RequestHandle({accepted, &accepted->channel});
  }

  RequestHandle pool(PoolingRequest inputs, RequestWatcher* watcher) {
    Pooling pooling(model_.spec, std::move(inputs));
    Request request = pooling.take_request();
    return submit(std::move(request), {}, watcher, std::move(pooling));
  }

  void abort_requests() {
    run_errand([this] { abort_all(); });
  }

  void reset_prefix_cache() {
    run_errand([this] { blocks_.forget_prefixes(); });
  }

  std::future<void> drain() {
    std::promise<void> drained;
    std::future<void> result = drained.get_future();
    inbox_.post(Inbox::Errand([this, drained = std::move(drained)]() mutable {
      is_halted_ = false;
      requests_.hold();
      drained_ = std::move(drained);
    }));
    return result;
  }

  void halt(const std::function<void(Halted&)>& work) {
    run_errand([&] {
      is_halted_ = true;
      if (model_.seat) model_.seat->take();
      work(*this);
    });
  }

  void set_running(bool runs) {
    inbox_.post(Inbox::Errand([this, runs] {
      is_halted_ = !runs;
      requests_.release();
    }));
  }

  const LoadedModel& model() const { return model_; }
  const EngineInfo& info() const { return model_.info; }
  const Inbox& inbox() const { return inbox_; }
  std::int64_t late_masks() const { return late_masks_; }
  PageMap page_map(int max_bins) const { return blocks_.pool().map(max_bins); }

 private:
  void run(const std::stop_token& stop) {
    try {
      while (read_mail(stop)) {
        is_halted_ || !mail_.errands.empty() ? do_errands() : step();
        if (drained_ && !requests_.any_scheduled()) std::exchange(drained_, std::nullopt)->set_value();
      }
      collect();
      fail_all("the engine has shut down");
    } catch (const std::exception& error) {
      spdlog::error("The engine has failed: {}", error.what());
      fail_all(fmt::format("the engine has failed: {}", error.what()));
    }
    if (model_.seat) model_.seat->leave();
  }

  bool read_mail(const std::stop_token& stop) {
    const bool can_step =
        !std::exchange(is_stalled_, false) && !is_halted_ && (is_in_flight_ || requests_.any_scheduled());
    if (model_.seat && !can_step) model_.seat->leave();
    std::optional<std::chrono::milliseconds> patience;
    if (can_step || !requests_.empty()) patience = can_step ? std::chrono::milliseconds(0) : kLongestStall;
    inbox_.take(mail_, patience, stop);
    for (std::list<Choice>& choices : mail_.requests) requests_.add(std::move(choices));
    if (mail_.any_cancelled) {
      const std::list<Choice> cancelled = requests_.take_cancelled();
      std::erase_if(in_flight_, has_ended);
      std::erase_if(resting_, std::mem_fn(&Choice::finished));
    }
    return !stop.stop_requested();
  }

  // From a caller's thread.
  void run_errand(const std::function<void()>& work) {
    try {
      inbox_.post(Inbox::Errand(work)).get();
    } catch (const std::future_error&) {
      fail("the engine has failed");
    }
  }

  void do_errands() {
    collect();
    inbox_.end_step();
    for (Inbox::Errand& errand : mail_.errands) errand();
    publish_stats();
  }

  void abort_all() {
    requests_.for_each_request([&](std::list<Choice>& choices) {
      for (Choice& choice : choices) {
        begin(choice);
        updates_.push_back(choice.abort());
        outbox_.emplace_back(&choice, 1);
        scheduler_.remove(choice);
      }
    });
    resting_.clear();
    publish_stats();
    deliver();
  }

  void forget_device() override {
    scheduler_.preempt_all();
    blocks_.forget_prefixes();
    std::ranges::fill(slot_contents_, kBaseModel);
  }

  void set_fingerprint(std::string fingerprint) override {
    weights_version_ += fingerprint != fingerprint_;
    fingerprint_ = std::move(fingerprint);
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
    for (const Slice& slice : plan) begin(choice_of(slice));
    if (drafter_) drafter_->draft(plan);
    batch_.clear();
    for (const Slice& slice : plan) {
      choice_of(slice).add_to(batch_, slice.tokens);
      if (model_.has_state) choice_of(slice).add_state(batch_, SequenceState::kTarget);
      if (!slot_contents_.empty()) add_adapter(choice_of(slice));
    }
    forwarded_.assign(plan.begin(), plan.end());
    if (!is_in_flight_) start_masks();
    model_.backend->forward(batch_);
  }

  void begin(Choice& choice) {
    choice.mark_started(mail_.time);
    AcceptedRequest& request = choice.accepted();
    if (std::exchange(request.weights_version, weights_version_) == weights_version_) return;
    request.channel.add_fingerprint(fingerprint_with(fingerprint_, request.adapter.get()));
  }

  void add_adapter(const Choice& choice) {
    batch_.adapters.push_back(choice.adapter_slot);
    if (choice.adapter == kBaseModel) return;
    if (std::exchange(slot_contents_[choice.adapter_slot], choice.adapter) == choice.adapter) return;
    choice.accepted().adapter->weights.write(choice.adapter_slot, *model_.backend);
  }

  void start_masks() {
    for (const Slice& slice : forwarded_) {
      if (choice_of(slice).samples_a_token()) choice_of(slice).start_masks(masks_);
    }
    masks_.launch();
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
    if (choice.verdict().drafted > 0) count_draft(choice.verdict());
  }

  void count_draft(const Choice::Verdict& verdict) {
    totals_.drafted_tokens += verdict.drafted;
    totals_.accepted_draft_tokens += verdict.accepted;
    if (std::ssize(drafts_by_accepted_tokens_) <= verdict.drafted)
      drafts_by_accepted_tokens_.resize(verdict.drafted + 1);
    ++drafts_by_accepted_tokens_[verdict.accepted];
  }

  // Also drops the choices that have finished.
  void deliver() {
    const auto now = Inbox::Clock::now();
    for (Update& update : updates_) update.time = now;
    std::span<Update> unsent = updates_;
    for (const auto& [choice, updates] : outbox_) {
      std::shared_ptr<Channel> channel = choice->channel();
      channel->send(unsent.first(updates));
      unsent = unsent.subspan(updates);
      if (choice->failure()) channel->fail(choice->failure(), choice->field_at_fault());
      if (choice->finished()) requests_.drop_finished(*choice);
      if (to_wake_.empty() || to_wake_.back() != channel) to_wake_.push_back(std::move(channel));
    }
    waker_.wake(to_wake_);
    outbox_.clear();
    updates_.clear();
  }

  void publish_stats() {
    const PagePool& pool = blocks_.pool();
    EngineStats stats = totals_;
    stats.running_sequences = scheduler_.running();
    stats.waiting_sequences = scheduler_.waiting() + requests_.held_choices();
    if (pool.total_pages() > 0)
      stats.kv_cache_usage = 1 - static_cast<double>(pool.free_pages()) / pool.total_pages();
    stats.prefix_cache_queried_tokens = scheduler_.totals().queried_tokens;
    stats.prefix_cache_hit_tokens = scheduler_.totals().cached_tokens;
    stats.preemptions = scheduler_.totals().preemptions;
    inbox_.publish(stats, scheduler_.adapters(), drafts_by_accepted_tokens_);
  }

  void fail_all(const std::string& cause) {
    inbox_.fail(cause);
    requests_.for_each_request(
        [&](const std::list<Choice>& choices) { choices.front().channel()->fail(cause); });
    mail_.errands.clear();
    drained_.reset();
  }

  // The engine's thread owns these. Their vectors keep their capacity from step to step.
  const LoadedModel model_;
  BlockManager blocks_;
  Scheduler scheduler_;
  std::unique_ptr<Drafter> drafter_;  // Null without speculation.
  const bool runs_ahead_;             // Drafts need the last token on the host.
  OpenRequests requests_{scheduler_};
  Inbox::Mail mail_;
  bool is_halted_ = false;
  std::optional<std::promise<void>> drained_;
  std::string fingerprint_ = model_.weights_fingerprint;
  int weights_version_ = 0;  // It counts the fingerprints.
  std::vector<AdapterId> slot_contents_ = std::vector(model_.adapters->slots(), kBaseModel);
  Batch batch_;
  Sampling sampling_;
  // Both lose the slices of choices that end, and may become empty.
  std::vector<Slice> forwarded_;  // Of the step between forward() and finish().
  std::vector<Slice> in_flight_;  // Of the step between finish() and collect(),
  bool is_in_flight_ = false;     // if there is one.
  std::vector<Choice*> resting_;  // For their masks.
  bool is_stalled_ = false;       // No others can run.
  std::atomic<std::int64_t> late_masks_ = 0;
  std::vector<std::int64_t> drafts_by_accepted_tokens_;
  EngineStats totals_;                                   // Those that the scheduler does not keep.
  std::vector<Update> updates_;                          // Sent once the statistics include them.
  std::vector<std::pair<Choice*, std::size_t>> outbox_;  // Whose they are, and how many.
  Waker::Channels to_wake_;
  Waker waker_;

  Inbox inbox_;
  MaskWorkers masks_;    // Its threads use inbox_.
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

void StepLoop::abort_requests() { impl_->abort_requests(); }

void StepLoop::reset_prefix_cache() { impl_->reset_prefix_cache(); }

std::future<void> StepLoop::drain() { return impl_->drain(); }

void StepLoop::halt(const std::function<void(Halted&)>& work) { impl_->halt(work); }

void StepLoop::set_running(bool runs) { impl_->set_running(runs); }

const LoadedModel& StepLoop::model() const { return impl_->model(); }

EngineStats StepLoop::stats() const { return impl_->inbox().stats(); }

StepLoop::AdapterUse StepLoop::adapter_use() const {
  AdapterUse use;
  for (const auto& [id, demand] : impl_->inbox().adapter_demands()) {
    if (demand.name.empty()) continue;
    if (demand.running > 0) use.running.insert(demand.name);
    if (demand.waiting > 0) use.waiting.insert(demand.name);
  }
  return use;
}

std::vector<std::int64_t> StepLoop::drafts_by_accepted_tokens() const {
  return impl_->inbox().drafts_by_accepted_tokens();
}

std::int64_t StepLoop::late_masks() const { return impl_->late_masks(); }

PageMap StepLoop::page_map(int max_bins) const { return impl_->page_map(max_bins); }

}  // namespace quire
