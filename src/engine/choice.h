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
#include "grammar/grammar.h"
#include "sampling/sampler.h"
#include "sampling/thinking_budget.h"
#include "scheduler/scheduler.h"
#include "speculation/ngram_proposer.h"

namespace quire {

// One sequence of a request: which logits it wants, what it makes of them, and when it ends.
//
// Drafts are guesses at the tokens after `tokens`, and last for one step. Only what the target has drawn
// enters `tokens`.
class Choice : public Sequence {
 public:
  struct Verdict {
    int drafted = 0;
    int accepted = 0;
  };

  Choice(std::shared_ptr<AcceptedRequest> accepted, int index, int max_model_len, int drawable_tokens);

  // Before each step that it is in.
  void mark_started(std::chrono::steady_clock::time_point now);

  // Refuses a token that would end the choice, as nothing is wanted of the position after it.
  bool add_draft(Token token);
  int drafts() const { return static_cast<int>(drafts_.size()); }
  int room_for_drafts() const { return std::max(0, max_length_ - static_cast<int>(tokens.size()) - 1); }

  // Adds the next `count` tokens and the drafts to the batch, with an output row for each wanted position.
  void add_to(Batch& batch, Sampling& sampling, int count);

  // Adds a slice of the tokens and drafts from `first_position` on, with no output row.
  void add_rows(Batch& batch, int first_position, int count) const;

  // How the token at `position` is drawn, if the drafts before it are right. Its adjustments go to
  // `sampling`, where it gets room for a mask.
  SampleRow draw(int position, Sampling& sampling) const;

  // While the layers run, these fill in the masks: those that add_to asked for, or the one for the next
  // draft.
  void fill_masks(Sampling& sampling);
  void fill_draft_mask(int mask, Sampling& sampling) { fill_mask(drafts(), mask, sampling); }

  // What the unusually slow among those masks took, since the last call.
  double take_slow_mask_seconds() { return std::exchange(slow_mask_seconds_, 0); }

  // After the step is committed: takes this choice's results off the front of `results`, and appends what
  // there is to tell to `updates`.
  void advance(std::span<const SampleResult>& results, std::vector<Update>& updates);
  Verdict verdict() const { return verdict_; }  // On the drafts of its last step.

  bool cancelled() const { return accepted_->channel.closed[index_]; }
  bool finished() const { return finished_; }
  const char* failure() const { return failure_; }  // Why it has finished before its end, or null.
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
  // What a grammar leaves for a position.
  enum class Outlet { kTokens, kOnlyTheEnd, kNothing };

  bool may_end(int position) const { return position - prompt_tokens_ >= accepted_->request.min_tokens; }
  Outlet fill_mask(int after_drafts, int mask, Sampling& sampling);
  Update take(const SampleResult* drawn, std::optional<FinishReason> finish = {});
  ScoredToken scored(const SampleResult& result) const;

  std::shared_ptr<AcceptedRequest> accepted_;
  int index_;
  int prompt_tokens_;
  int max_length_;  // Of prompt and output together.
  int drawable_tokens_;
  ThinkingMeter thinking_{accepted_->constraints.thinking_budget.get()};
  // These two are made when they are needed, as thousands of choices may be waiting.
  std::optional<Sampler> sampler_;
  std::optional<GrammarMatcher> matcher_;
  std::vector<Outlet> outlets_;  // For the rows that draw in this step, if there is a grammar.
  std::vector<ScoredToken> scored_prompt_;
  std::vector<Token> drafts_;
  Verdict verdict_;
  std::optional<std::chrono::steady_clock::time_point> started_;
  double slow_mask_seconds_ = 0;
  // In the last batch:
  int output_rows_ = 0;
  int first_mask_ = 0;
  bool finished_ = false;
  const char* failure_ = nullptr;
};

inline Choice& choice_of(const Slice& slice) { return static_cast<Choice&>(*slice.sequence); }

}  // namespace quire
