// A scheduler over a pretend device, in which a slot of a page holds its cache group and the tokens that led
// up to it. So a page that is shared wrongly, overwritten or evicted too early is seen by its next reader.
#pragma once

#include <rapidcheck.h>

#include <algorithm>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "scheduler/scheduler.h"
#include "tests/scheduler/state_device.h"

namespace quire {

inline constexpr int kPageTokens = 4;
inline constexpr Token kMessageEnd = 100;
inline constexpr int kMostDraftsWithState = 5;

inline int any(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

struct Job : Sequence {
  int final_length = 0;  // Below max_length if it ends unforeseen, as at EOS.
  int right_drafts = 0;  // Of each step's.
  bool is_late = false;  // The next row that samples sits out, if it may.
  int drafted = 0;       // The tokens that a draft model with recurrent state has computed.
};

class Simulation {
 public:
  struct Counts {
    int rows = 0;
    int dropped_rows = 0;
    int preempted_in_flight = 0;
    int accepted_drafts = 0;
    int rejected_drafts = 0;
    int unseen_slots = 0;
    int late_rows = 0;

    void operator+=(const Counts& other) {
      for (const auto count :
           {&Counts::rows, &Counts::dropped_rows, &Counts::preempted_in_flight, &Counts::accepted_drafts,
            &Counts::rejected_drafts, &Counts::unseen_slots, &Counts::late_rows})
        this->*count += other.*count;
    }
  };

  Simulation(int pages, SchedulerLimits limits, bool prefix_caching = true, std::vector<int> windows = {0},
             int state_slots = 0)
      : blocks(pages, {windows, kPageTokens, limits.step_tokens}, prefix_caching,
               {state_slots, {kMessageEnd}}),
        scheduler(blocks, limits, {.free_rows = 16}),
        target_states(state_slots, kMostDraftsWithState + 1),
        draft_states(target_states),
        limits_(limits),
        windows_(std::move(windows)) {}

  Job& add(std::vector<Token> prompt, int output_tokens, bool wants_prompt_logits = false,
           const void* request = nullptr, std::string_view tenant = {}, AdapterId adapter = kBaseModel) {
    Job& job = jobs.emplace_back();
    job.request = request ? request : &job;
    job.tenant = tenant;
    job.adapter = adapter;
    job.prompt = static_cast<int>(prompts_.try_emplace(prompt, prompts_.size()).first->second);
    job.tokens = std::move(prompt);
    job.first_wanted = wants_prompt_logits ? 0 : job.tokens.size() - 1;
    job.final_length = job.max_length = job.tokens.size() + output_tokens;
    scheduler.add(job);
    return job;
  }

  void remove(Job& job) {
    const auto is_own = [&](const Slice& slice) { return slice.sequence == &job; };
    counts.dropped_rows += std::erase_if(planned_, is_own);
    std::erase_if(in_flight_, [&](const Launched& launched) { return is_own(launched.slice); });
    scheduler.remove(job);
    jobs.remove_if([&](const Job& other) { return &other == &job; });
  }

  // Returns the tokens that each sequence ran.
  std::map<const Sequence*, int> step() {
    const std::span<const Slice> plan = scheduler.plan();
    planned_.assign(plan.begin(), plan.end());
    const auto has_work = [](const Job& job) {
      return job.pending() > 0 || job.computed + 1 < job.max_length;
    };
    require(std::ranges::any_of(jobs, &Job::resting) || plan.empty() != std::ranges::any_of(jobs, has_work),
            "a step does work while there is any");
    require(scheduler.running() <= limits_.running_sequences, "the limit on sequences holds");
    const std::map<PageId, int> holders = count_holders();
    std::map<const Sequence*, int> ran;
    std::map<int, AdapterId> adapters{{kNoAdapter, kBaseModel}};
    int step_tokens = 0;
    for (const Slice& slice : plan) {
      require(ran.emplace(slice.sequence, slice.tokens).second, "a sequence has one slice");
      require(!slice.sequence->resting, "a resting sequence has none");
      const int slot = slice.sequence->adapter_slot;
      require(slot < limits_.adapter_slots &&
                  adapters.emplace(slot, slice.sequence->adapter).first->second == slice.sequence->adapter,
              "a slot has one adapter");
      compute(slice, holders);
      step_tokens += slice.tokens + slice.drafts;
    }
    require(step_tokens <= limits_.step_tokens, "the limit on tokens holds");
    counts.rows += step_tokens;
    target_states.end_batch();
    if (blocks.states() && !runs_ahead) draft(plan);

    collect();
    for (Slice& slice : std::exchange(planned_, {})) {
      Job& job = *static_cast<Job*>(slice.sequence);
      if (job.may_sit_out && slice.tokens == job.pending() && std::exchange(job.is_late, false)) {
        ++counts.late_rows;
        scheduler.settle_drafts(slice);
        slice = {&job, slice.tokens - 1};
        if (slice.tokens == 0) continue;
      }
      require(slice.sequence->computed <= slice.sequence->first_wanted, "no wanted position is skipped");
      scheduler.commit(slice);
      in_flight_.push_back({slice, slice.sequence->computed});
    }
    if (!runs_ahead) collect();
    return ran;
  }

  // As an update of the weights does.
  void start_over() {
    collect();
    scheduler.preempt_all();
    blocks.forget_prefixes();
    slots_.clear();
  }

  void run_until_idle() {
    for (int steps = 0; !jobs.empty(); ++steps) {
      require(steps < 100'000, "every sequence ends");
      step();
    }
    require(blocks.pool().free_pages() == blocks.pool().total_pages(), "no page leaks");
    require(scheduler.adapters().demands().empty(), "no adapter is still wanted");
    if (const StateManager* states = blocks.states())
      require(states->pool().free_slots() == states->pool().total_slots(), "no slot leaks");
  }

  BlockManager blocks;
  Scheduler scheduler;
  std::list<Job> jobs;
  bool runs_ahead = false;  // A step's tokens arrive only after the next is planned.
  Counts counts;
  StateDevice target_states;
  StateDevice draft_states;

 private:
  struct Launched {
    Slice slice;
    int end = 0;
  };

  std::map<PageId, int> count_holders() const {
    std::map<PageId, int> holders;
    for (const Job& job : jobs) {
      for (int group = 0; job.is_running && group < std::ssize(windows_); ++group) {
        for (const PageId page : job.table.pages(group)) ++holders[page];
      }
    }
    holders.erase(blocks.zero_page());
    require(std::ssize(holders) + blocks.pool().free_pages() == blocks.pool().total_pages(),
            "a page is held or free");
    return holders;
  }

  void compute(const Slice& slice, const std::map<PageId, int>& holders) {
    Job& job = *static_cast<Job*>(slice.sequence);
    require(slice.tokens > 0 && slice.tokens <= std::max(job.pending(), 1), "a slice is within its sequence");
    require(job.computed + slice.tokens < job.max_length, "the last token has no row");
    require(slice.drafts <= (job.pending() == 1 ? job.outlook.most_tokens : 0), "drafts were offered");
    const std::vector<Token> tokens = tokens_through(slice);
    for (int group = 0; group < std::ssize(windows_); ++group) attend(job, tokens, group, holders);
    if (SequenceState* state = job.table.state())
      target_states.run(state->run_to(SequenceState::kTarget, tokens.size()), tokens, job.computed);
  }

  static std::vector<Token> tokens_through(const Slice& slice) {
    const Job& job = *static_cast<Job*>(slice.sequence);
    std::vector<Token> tokens = job.tokens;
    if (job.pending() == 0) tokens.push_back(tokens.size() % 2);
    for (int i = 0; i < slice.drafts; ++i) tokens.push_back((tokens.size() + (i >= job.right_drafts)) % 2);
    tokens.resize(job.computed + slice.tokens + slice.drafts);
    return tokens;
  }

  // A draft model that lags as far as it may.
  void draft(std::span<const Slice> plan) {
    for (int depth = 0; depth < kMostDraftsWithState; ++depth) {
      for (const Slice& slice : plan) {
        Job& job = *static_cast<Job*>(slice.sequence);
        if (depth == 0) job.drafted = std::clamp(job.drafted, in_full_pages(job), job.computed);
        if (depth < std::max<int>(slice.drafts, job.table.state()->touches_snapshots()))
          run_draft_model(
              job, std::span<const Token>(tokens_through(slice)).first(job.computed + slice.tokens + depth));
      }
      draft_states.end_batch();
    }
  }

  void catch_up_draft_model(Job& job) {
    job.drafted = std::min(job.drafted, job.computed);
    if (job.drafted < in_full_pages(job))
      run_draft_model(job, std::span(job.tokens).first(in_full_pages(job)));
    draft_states.end_batch();
  }

  void run_draft_model(Job& job, std::span<const Token> tokens) {
    const int end = tokens.size();
    draft_states.run(job.table.state()->run_to(SequenceState::kDraft, end), tokens,
                     std::exchange(job.drafted, end));
  }

  static int in_full_pages(const Job& job) { return job.computed / kPageTokens * kPageTokens; }

  void attend(const Job& job, std::span<const Token> tokens, int group,
              const std::map<PageId, int>& holders) {
    const std::span<const PageId> pages = job.table.pages(group);
    require(tokens.size() <= pages.size() * kPageTokens, "a token has its page");
    const int window = windows_[group];
    // It takes a second window only in place of one that it shares.
    require(window == 0 || std::ssize(pages) * kPageTokens <
                               job.computed + window + limits_.step_tokens + 4 * kPageTokens,
            "a long prompt takes its pages chunk by chunk");
    std::string history(1, static_cast<char>(group));
    const int first_seen = window > 0 ? job.computed - window + 1 : 0;
    for (int position = 0; position < std::ssize(tokens); ++position) {
      const PageId page = pages[position / kPageTokens];
      std::string& slot = slots_[page * kPageTokens + position % kPageTokens];
      history += static_cast<char>(tokens[position]);
      if (position < first_seen) {
        require(position + 2 * kPageTokens > first_seen || page == blocks.zero_page(),
                "unseen pages are freed");
        counts.unseen_slots += page == blocks.zero_page();
        continue;
      }
      if (position >= job.computed) {
        require(holders.at(page) == 1, "a page that is written has one holder");
        slot = history;
      }
      require(slot == history, "a slot holds what its reader computed, or would have");
    }
  }

  void collect() {
    for (const auto& [slice, end] : std::exchange(in_flight_, {})) {
      Job& job = *static_cast<Job*>(slice.sequence);
      extend(slice, end);
      if (blocks.states() && !runs_ahead) catch_up_draft_model(job);
      if (std::ssize(job.tokens) == job.final_length) remove(job);
    }
  }

  void extend(const Slice& slice, int end) {
    Job& job = *static_cast<Job*>(slice.sequence);
    const int accepted = std::min(slice.drafts, job.right_drafts);
    counts.accepted_drafts += accepted;
    counts.rejected_drafts += slice.drafts - accepted;
    counts.preempted_in_flight += job.computed == 0;
    job.first_wanted = std::max(job.first_wanted, end + accepted);
    if (end < std::ssize(job.tokens)) return;
    for (int i = 0; i <= accepted; ++i) job.tokens.push_back(job.tokens.size() % 2);
    scheduler.settle_drafts(slice);
    if (slice.drafts > 0) {
      require(job.pending() == 1, "accepted drafts are not computed again");
      for (int group = 0; group < std::ssize(windows_); ++group) {
        require(std::ssize(job.table.pages(group)) == blocks.layout().pages_for(job.computed),
                "drafts keep no page");
      }
    }
    job.outlook.most_tokens = job.final_length - job.tokens.size() - 1;
    if (blocks.states()) job.outlook.most_tokens = std::min(job.outlook.most_tokens, kMostDraftsWithState);
  }

  SchedulerLimits limits_;
  std::vector<int> windows_;
  std::vector<Slice> planned_;
  std::vector<Launched> in_flight_;
  std::map<int, std::string> slots_;
  std::map<std::vector<Token>, std::size_t> prompts_;
};

}  // namespace quire
