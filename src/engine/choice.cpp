#include "engine/choice.h"

#include <algorithm>

namespace quire {
namespace {

constexpr const char* kBrokenLogits =
    "the model's logits are not finite: it overflows float16 (try --dtype bfloat16), or its weights hold NaN";
constexpr const char* kBrokenOutput =
    "the model's output is not finite: it overflows float16 (try --dtype bfloat16), or its weights hold NaN";
constexpr const char* kDeadEnd = "the grammar has led to a place where no token of the vocabulary can follow";

}  // namespace

Choice::Choice(std::shared_ptr<AcceptedRequest> accepted, int index, int max_model_len, int drawable_tokens)
    : Sequence{.tokens = accepted->request.prompts[index / accepted->request.n],
               .request = accepted.get(),
               .table = BlockTable(accepted->salt)},
      accepted_(std::move(accepted)),
      index_(index),
      prompt_tokens_(static_cast<int>(tokens.size())),
      drawable_tokens_(drawable_tokens) {
  const std::optional<int> max_tokens = accepted_->request.max_tokens;
  max_length = max_tokens ? prompt_tokens_ + *max_tokens : max_model_len;
  first_wanted = accepted_->request.prompt_logprobs ? 0 : prompt_tokens_ - 1;
  may_sit_out = accepted_->constraints.grammar != nullptr;
}

Choice::~Choice() {
  if (masks_) masks_->cancel();
}

void Choice::mark_started(std::chrono::steady_clock::time_point now) {
  if (started_) return;
  started_ = now;
  if (!accepted_->pooling) sampler_.emplace(accepted_->sampling, tokens, accepted_->sample_of(index_));
}

bool Choice::add_draft(Token token) {
  if (std::ranges::binary_search(accepted_->end_tokens, token)) return false;
  drafts_.push_back(token);
  return true;
}

void Choice::add_to(Batch& batch, int count) {
  const int first_row = static_cast<int>(batch.tokens.size());
  if (pending() == 0)
    batch.feeds.push_back({.row = first_row, .output = in_flight_.first + in_flight_.count - 1});
  add_rows(batch, computed, count + drafts());

  // The logits at a position are those of the token after it.
  const int first = std::max(computed, first_wanted);
  const int end = std::min(computed + count + drafts(), max_length - 1);
  planned_ = {.first = static_cast<int>(batch.output_rows.size()),
              .count = std::max(0, end - first),
              .first_position = first};
  for (int position = first; position < end; ++position)
    batch.output_rows.push_back(first_row + position - computed);
  if (accepted_->pooling) accepted_->pooling->complete_slice(index_, batch);
}

void Choice::add_rows(Batch& batch, int first_position, int count) const {
  const std::size_t first_page = batch.page_ids.empty() ? 0 : batch.page_ids.front().size();
  batch.slices.push_back({.first_row = static_cast<int>(batch.tokens.size()),
                          .tokens = count,
                          .first_position = first_position,
                          .first_page = static_cast<int>(first_page)});
  table.append_to(batch.page_ids);
  const int known = static_cast<int>(tokens.size());
  for (int position = first_position; position < first_position + count; ++position) {
    if (position < known) {
      batch.tokens.push_back(tokens[position]);
    } else {
      batch.tokens.push_back(drafts_.empty() ? 0 : drafts_[position - known]);  // A fed row's is ignored.
    }
  }
}

void Choice::add_state(Batch& batch, SequenceState::Model model) {
  const SequenceSlice& slice = batch.slices.back();
  batch.states.push_back(table.state()->run_to(model, slice.first_position + slice.tokens));
}

void Choice::start_masks(MaskWorkers& workers) {
  if (!accepted_->constraints.grammar) return;
  if (!masks_) masks_ = std::make_shared<MaskTask>(accepted_);
  if (masks_->start(output(), drafts_)) workers.add(masks_);
}

// New drafts would need new masks, and could make it late for ever.
void Choice::drop_last_row() {
  planned_.count = static_cast<int>(tokens.size()) - 1 - planned_.first_position;
  drafts_.clear();
  outlook = {};
}

void Choice::add_sampling(Sampling& sampling) {
  in_flight_ = planned_;
  if (accepted_->pooling) return;
  pad_sampling(sampling, in_flight_.first);
  outlets_.clear();
  for (int i = 0; i < in_flight_.count; ++i) {
    const int position = in_flight_.first_position + i + 1;
    if (position < prompt_tokens_) {
      sampling.rows.push_back({.given_token = tokens[position]});
    } else {
      const auto [row, outlet] = sample_after(position - static_cast<int>(tokens.size()), sampling);
      sampling.rows.push_back(row);
      outlets_.push_back(outlet);
    }
    sampling.rows.back().top_logprobs = accepted_->request.logprobs.value_or(SampleRow::kNoLogprobs);
  }
}

// How the token after the first `drafts` drafts is sampled, if those are right.
Choice::Sample Choice::sample_after(int drafts, Sampling& sampling) {
  const int position = static_cast<int>(tokens.size()) + drafts;
  const std::span<const Token> assumed = std::span(drafts_).first(drafts);
  SampleRow row =
      sampler_->prepare(position, may_end(position) ? std::span<const Token>() : accepted_->end_tokens,
                        sampling.adjustments, assumed);
  row.drawable_tokens = drawable_tokens_;
  ThinkingMeter ahead = thinking_;
  for (const Token draft : assumed) ahead.observe(draft);
  row.given_token = ahead.forced().value_or(SampleRow::kDraw);
  if (!has_masks()) return {row};
  if (!masks_->failure().empty()) return {row, Outlet::kFailure};

  row.mask = sampling.mask_count++;
  const std::size_t words = mask_words(accepted_->vocab_size);
  sampling.masks.resize(std::max(sampling.masks.size(), sampling.mask_count * words));
  return {row, copy_mask(drafts, std::span(sampling.masks).subspan(row.mask * words, words))};
}

Choice::Outlet Choice::copy_mask(int after_drafts, std::span<MaskWord> bits) const {
  const auto [filled, complete] = masks_->after(after_drafts);
  std::ranges::copy(filled, bits.begin());
  const bool ends = complete && may_end(static_cast<int>(tokens.size()) + after_drafts);
  for (const Token token : accepted_->end_tokens) {
    MaskWord& word = bits[token / kMaskWordTokens];
    word = ends ? word | mask_bit(token) : word & ~mask_bit(token);
  }
  if (!allows_none(bits)) return Outlet::kTokens;
  return complete ? Outlet::kOnlyTheEnd : Outlet::kNothing;
}

void Choice::advance(std::span<const SampleResult> results, std::vector<Update>& updates) {
  verdict_ = {.drafted = drafts()};
  for (const SampleResult& result : results.subspan(in_flight_.first, in_flight_.count)) {
    if (result.token == SampleResult::kBroken) {
      failure_ = kBrokenLogits;
      break;
    }
    if (++first_wanted < prompt_tokens_) {
      scored_prompt_.push_back(scored(result));
      continue;
    }
    const Outlet outlet = outlets_[verdict_.accepted];
    if (outlet == Outlet::kNothing) failure_ = kDeadEnd;
    if (outlet == Outlet::kFailure) failure_ = masks_->failure().c_str();
    // The grammar is done, and there is no end token that may say so.
    if (outlet == Outlet::kOnlyTheEnd) updates.push_back(take(nullptr, FinishReason::kStop));
    if (outlet != Outlet::kTokens) break;
    updates.push_back(take(&result));
    // The next row's result holds only if its draft is this token.
    if (verdict_.accepted == drafts() || result.token != drafts_[verdict_.accepted]) break;
    ++verdict_.accepted;
  }
  drafts_.clear();
  if (failure_) finished_ = true;
  if (!finished_ && pending() == 0) updates.push_back(take(nullptr));
}

void Choice::advance(std::span<const float> pooled_rows, std::vector<Update>& updates) {
  if (in_flight_.count == 0) return;
  if (auto output = accepted_->pooling->output(pooled_rows, in_flight_.first)) {
    updates.emplace_back(take(nullptr, FinishReason::kStop)).output = std::move(*output);
  } else {
    failure_ = kBrokenOutput;
    finished_ = true;
  }
}

// `sampled` is null if the choice ends without a token.
Update Choice::take(const SampleResult* sampled, std::optional<FinishReason> finish) {
  Update update{.choice = index_, .finish = finish};
  if (generated_tokens() == 0) {
    update.cached_tokens = *cached_tokens;
    update.prompt = std::move(scored_prompt_);
    update.started = *started_;
  }
  if (sampled) {
    update.token = scored(*sampled);
    tokens.push_back(sampled->token);
    sampler_->observe(sampled->token);
    thinking_.observe(sampled->token);
    if (std::ranges::binary_search(accepted_->end_tokens, sampled->token))
      update.finish = FinishReason::kStop;
  }
  if (!update.finish && std::ssize(tokens) == max_length) update.finish = FinishReason::kLength;
  finished_ = update.finish.has_value();
  return update;
}

ScoredToken Choice::scored(const SampleResult& result) const {
  ScoredToken token{.id = result.token};
  if (const std::optional<int> top_count = accepted_->request.logprobs) {
    token.logprob = result.logprob;
    token.top.reserve(*top_count);
    for (int rank = 0; rank < *top_count; ++rank) {
      token.top.push_back({result.top_tokens[rank], result.top_logprobs[rank]});
    }
  }
  return token;
}

void pad_sampling(Sampling& sampling, int rows) { sampling.rows.resize(rows, {.given_token = 0}); }

}  // namespace quire
