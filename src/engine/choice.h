#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/batch.h"
#include "engine/accepted_request.h"
#include "engine/mask_workers.h"
#include "sampling/sampler.h"
#include "sampling/thinking_budget.h"
#include "scheduler/scheduler.h"
#include "speculation/ngram_proposer.h"

namespace quire {

// One sequence of a request: which logits it wants, what it makes of them, and when it ends.
//
// A step calls add_to(), add_sampling() and advance() in turn. When the loop runs ahead, add_to() comes
// before the advance() of the step before, and its token is then fed on the device. add_sampling() never
// does, so penalties, grammars and thinking budgets know every token.
//
// Draft tokens follow `tokens`, and last for one step. Only what the target has sampled enters `tokens`.
class Choice : public Sequence {
 public:
  struct Verdict {
    int drafted = 0;
    int accepted = 0;
  };

  Choice(std::shared_ptr<AcceptedRequest> accepted, int index, int max_model_len, int drawable_tokens);

  Choice(const Choice&) = delete;
  Choice& operator=(const Choice&) = delete;
  ~Choice();

  // Before each step that it is in.
  void mark_started(std::chrono::steady_clock::time_point now);

  // Refuses a token that would end the choice, as nothing is wanted of the position after it.
  bool add_draft(Token token);
  int drafts() const { return static_cast<int>(drafts_.size()); }
  int room_for_drafts() const { return std::max(0, max_length - static_cast<int>(tokens.size()) - 1); }

  // Adds the next `count` tokens and the drafts to the batch, with an output row for each wanted position.
  void add_to(Batch& batch, int count);

  // Adds a slice of the tokens and drafts from `first_position` on, with no output row.
  void add_rows(Batch& batch, int first_position, int count) const;

  // After either of those, if the batch is for a model with recurrent state.
  void add_state(Batch& batch, SequenceState::Model model);

  bool samples_a_token() const {
    return planned_.count > 0 && planned_.first_position + planned_.count >= prompt_tokens_;
  }

  // Once its last token is known: has the masks filled for the tokens after that and after its drafts, unless
  // they are there or under way.
  void start_masks(MaskWorkers& workers);
  bool is_masking() const { return masks_ && masks_->is_busy(); }

  // Whether the last add_to() samples a token whose mask is not there. The choice must then take the row of
  // that token out of the step, and its drafts.
  bool is_late() const { return samples_a_token() && accepted_->constraints.grammar && !has_masks(); }
  void drop_last_row();

  // Says how the output rows of the last add_to() are sampled. Choices come in the order of the batch.
  void add_sampling(Sampling& sampling);

  // The row that samples the next draft token. Its adjustments, and its mask if that is there, go to
  // `sampling`.
  SampleRow sample_draft(Sampling& sampling) { return sample_after(drafts(), sampling).row; }

  // After the step is committed: reads its own among the step's `results`, and appends what there is to tell
  // to `updates`.
  void advance(std::span<const SampleResult> results, std::vector<Update>& updates);
  void advance(std::span<const float> pooled_rows, std::vector<Update>& updates);
  Verdict verdict() const { return verdict_; }  // On the drafts of its last step.

  bool cancelled() const { return accepted_->channel.closed[index_]; }
  void abandon() { finished_ = true; }
  Update abort() { return take(nullptr, FinishReason::kAbort); }
  bool finished() const { return finished_; }
  const char* failure() const { return failure_; }  // Why it has finished before its end, or null.
  const char* field_at_fault() const;  // Null unless the failure is the request's own. It may be empty.
  AcceptedRequest& accepted() const { return *accepted_; }
  std::shared_ptr<Channel> channel() const { return {accepted_, &accepted_->channel}; }

  // The prompt's tokens in the first of the choices that share it, and 0 in the others.
  int counted_prompt_tokens() const { return index_ % accepted_->request.n == 0 ? prompt_tokens_ : 0; }
  int generated_tokens() const { return static_cast<int>(tokens.size()) - prompt_tokens_; }

  std::list<Choice>::iterator place;  // In the list that owns it.

  // The drafter's to write.
  struct {
    std::optional<NgramProposer> lookup;
    HitRate model_rate{0.7f};
    int computed = 0;  // By the draft model.
  } drafting;

 private:
  // What a grammar and the request's filter leave for a position.
  enum class Outlet { kTokens, kOnlyTheEnd, kNothing, kNotTheTrace, kFailure };

  // A run of a step's output rows.
  struct Outputs {
    int first = 0;
    int count = 0;
    int first_position = 0;
  };

  struct Sample {
    SampleRow row;
    Outlet outlet = Outlet::kTokens;
  };

  std::span<const Token> output() const { return std::span(tokens).subspan(prompt_tokens_); }
  bool has_masks() const { return masks_ && masks_->has(output(), drafts_); }
  bool may_end(int position) const { return position - prompt_tokens_ >= accepted_->request.min_tokens; }
  Sample sample_after(int drafts, Sampling& sampling);
  SampleRow score_prompt_token(int position) const;
  std::span<MaskWord> add_mask(SampleRow& row, Sampling& sampling) const;
  bool copy_mask(int after_drafts, std::span<MaskWord> bits) const;
  const char* failure_of(Outlet outlet) const;
  Update take(const SampleResult* sampled, std::optional<FinishReason> finish = {});

  std::shared_ptr<AcceptedRequest> accepted_;
  int index_;
  int prompt_tokens_;
  int drawable_tokens_;
  ThinkingMeter thinking_{accepted_->constraints.thinking_budget.get()};
  // These two are made when they are needed, as thousands of choices may be waiting.
  std::optional<Sampler> sampler_;
  std::shared_ptr<MaskTask> masks_;
  std::vector<Outlet> outlets_;  // For the rows in flight that sample a token.
  std::vector<ScoredToken> scored_prompt_;
  std::vector<Token> drafts_;
  Verdict verdict_;
  std::optional<std::chrono::steady_clock::time_point> started_;
  Outputs planned_;    // By the last add_to(),
  Outputs in_flight_;  // and by the last that add_sampling() has followed.
  bool finished_ = false;
  const char* failure_ = nullptr;
};

// Adds rows whose results no one reads, until there are `rows`. They stand for choices that have ended since
// the step's layers were launched.
void pad_sampling(Sampling& sampling, int rows);

inline Choice& choice_of(const Slice& slice) { return static_cast<Choice&>(*slice.sequence); }

}  // namespace quire
