#include "engine/drafter.h"

#include <algorithm>

#include "engine/choice.h"

namespace quire {
namespace {

class LookupDrafter final : public Drafter {
 public:
  explicit LookupDrafter(int most_drafts) : most_drafts_(most_drafts) {}

  void draft(std::span<const Slice> plan) override {
    for (const Slice& slice : plan) {
      Choice& choice = choice_of(slice);
      for (int ahead = 0; ahead < slice.drafts; ++ahead) {
        if (!choice.add_draft(choice.drafting.lookup->draft_token(choice.tokens, ahead))) break;
      }
    }
  }

  void review(std::span<const Slice> plan) override {
    for (const Slice& slice : plan) {
      Choice& choice = choice_of(slice);
      if (choice.finished() || choice.generated_tokens() == 0) continue;
      std::optional<NgramProposer>& lookup = choice.drafting.lookup;
      if (!lookup) lookup.emplace(choice.tokens);
      lookup->extend(choice.tokens);
      choice.outlook = {std::min(most_drafts_, choice.room_for_drafts()), lookup->chance()};
    }
  }

 private:
  int most_drafts_;
};

// The draft model keeps a token's keys and values under the same page id and slot as the target, in a cache
// of its own. So one block table, the prefix cache and preemption serve both.
//
// Between steps it has computed all of a choice's full pages, as others may come to share those. Within the
// last page it lags until drafts are wanted, so a choice that has backed off costs it one step a page.
//
// Likewise its recurrent state is under the target's slot ids. It does not lag in a step with a snapshot.
class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(const LoadedModel& model, MaskWorkers& masks)
      : most_drafts_(model.most_drafts),
        model_(model.draft.get()),
        has_state_(model.draft_has_state),
        masks_(&masks),
        page_tokens_(model.info.block_size),
        step_rows_(model.options.max_step_rows) {}

  void draft(std::span<const Slice> plan) override {
    int deepest = 0;
    for (const Slice& slice : plan) {
      // This moves only a choice that has just been admitted, to the end of its cached pages.
      Choice& choice = choice_of(slice);
      choice.drafting.computed =
          std::clamp(choice.drafting.computed, tokens_in_full_pages(choice), choice.computed);
      deepest = std::max(deepest, slice.drafts);
      if (has_state_ && slice.drafts == 0 && choice.table.state()->touches_snapshots())
        compute_up_to(choice, choice.computed + slice.tokens);
    }
    for (int depth = 0; depth < deepest; ++depth) {
      for (const Slice& slice : plan) {
        Choice& choice = choice_of(slice);
        if (depth < slice.drafts && choice.drafts() == depth) ask_for_draft(choice);
      }
      run_batch();
    }
    run_batch();
  }

  void review(std::span<const Slice> plan) override {
    for (const Slice& slice : plan) {
      Choice& choice = choice_of(slice);
      choice.drafting.computed = std::min(choice.drafting.computed, choice.computed);
      compute_up_to(choice, tokens_in_full_pages(choice));

      HitRate& rate = choice.drafting.model_rate;
      const int accepted = choice.verdict().accepted;
      for (int i = 0; i < accepted; ++i) rate.record(true);
      if (accepted < slice.drafts) rate.record(false);
      if (slice.drafts == 0) rate.fade();  // So a choice that has backed off tries again now and then.
      choice.outlook = {std::min(most_drafts_, choice.room_for_drafts()), rate.chance()};
    }
    run_batch();
  }

 private:
  int tokens_in_full_pages(const Choice& choice) const {
    return choice.computed / page_tokens_ * page_tokens_;
  }

  // Leaves the last of the rows in the batch.
  void compute_up_to(Choice& choice, int end) {
    for (int& computed = choice.drafting.computed; computed < end;) {
      if (std::ssize(batch_.tokens) == step_rows_) run_batch();
      const int count = std::min(end - computed, step_rows_ - static_cast<int>(batch_.tokens.size()));
      choice.add_rows(batch_, computed, count);
      if (has_state_) choice.add_state(batch_, SequenceState::kDraft);
      computed += count;
    }
  }

  // With the target's own penalties, grammar and noise: two models that think alike then sample alike.
  void ask_for_draft(Choice& choice) {
    compute_up_to(choice, static_cast<int>(choice.tokens.size()) + choice.drafts());
    batch_.output_rows.push_back(static_cast<int>(batch_.tokens.size()) - 1);
    asking_.push_back(&choice);
    choice.start_masks(*masks_);
  }

  void run_batch() {
    if (batch_.tokens.empty()) return;
    masks_->launch();
    model_->forward(batch_);
    masks_->wait();
    for (Choice* choice : asking_) sampling_.rows.push_back(choice->sample_draft(sampling_));
    model_->finish(sampling_);
    const std::span<const SampleResult> results = model_->wait();
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].token != SampleResult::kBroken) asking_[i]->add_draft(results[i].token);
    }
    batch_.clear();
    sampling_.clear();
    asking_.clear();
  }

  int most_drafts_;
  Backend* model_;
  bool has_state_;
  MaskWorkers* masks_;
  int page_tokens_;
  int step_rows_;
  Batch batch_;
  Sampling sampling_;
  std::vector<Choice*> asking_;  // One for each of the batch's output rows.
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter(int most_drafts) {
  return std::make_unique<LookupDrafter>(most_drafts);
}

std::unique_ptr<Drafter> make_model_drafter(const LoadedModel& model, MaskWorkers& masks) {
  return std::make_unique<ModelDrafter>(model, masks);
}

}  // namespace quire
