#include "engine/choice.h"

#include <algorithm>

#include "engine/request_checks.h"

namespace quire {
namespace {

constexpr const char* kBrokenLogits =
    "the model's logits are not finite: it overflows float16 (try --dtype bfloat16), or its weights hold NaN";
constexpr const char* kBrokenOutput =
    "the model's output is not finite: it overflows float16 (try --dtype bfloat16), or its weights hold NaN";
constexpr const char* kDeadEnd = "the grammar has led to a place where no token of the vocabulary can follow";
constexpr const char* kFilteredOut =
    "allowed_token_ids and bad_words leave no token that can follow the output";
constexpr const char* kOffGrammar =
    "trace_decode_token_ids has a token that the output constraint does not allow";

ScoredToken scored(const SampleResult& result) {
  ScoredToken token{.id = result.token, .logprob = result.logprob, .rank = static_cast<int>(result.rank)};
  token.top.reserve(result.top_tokens.size());
  for (std::size_t rank = 0; rank < result.top_tokens.size(); ++rank)
    token.top.push_back({result.top_tokens[rank], result.top_logprobs[rank]});
  return token;
}

}  // namespace

Choice::Choice(std::shared_ptr<AcceptedRequest> accepted, int index, int max_model_len, int drawable_tokens)
    : Sequence{.tokens = accepted->request.prompts[index / accepted->request.n],
               .request = accepted.get(),
               .table = BlockTable(accepted->salt)},
      accepted_(std::move(accepted)),
      index_(index),
      prompt_tokens_(static_cast<int>(tokens.size())),
      drawable_tokens_(drawable_tokens) {
  const std::optional<int> max_tokens = output_limit(accepted_->request);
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
  if (!accepted_->pooling)
    sampler_.emplace(accepted_->sampling, tokens, accepted_->seed_of(index_), accepted_->sample_of(index_));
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
      sampling.rows.push_back(score_prompt_token(position));
    } else {
      const auto [row, outlet] = sample_after(position - static_cast<int>(tokens.size()), sampling);
      sampling.rows.push_back(row);
      sampling.rows.back().top_logprobs = accepted_->request.logprobs.value_or(SampleRow::kNoLogprobs);
      sampling.rows.back().is_processed = accepted_->processes_logprobs;
      outlets_.push_back(outlet);
    }
  }
}

// Processing it leaves out only the vocabulary's padding, which gives the bits of plain sampling.
SampleRow Choice::score_prompt_token(int position) const {
  return {.given_token = tokens[position],
          .top_logprobs = top_logprobs_of_prompt(accepted_->request),
          .drawable_tokens = drawable_tokens_,
          .is_processed = accepted_->processes_logprobs};
}

// How the token after the first `drafts` drafts is sampled, if those are right.
Choice::Sample Choice::sample_after(int drafts, Sampling& sampling) {
  const int position = static_cast<int>(tokens.size()) + drafts;
  const std::span<const Token> assumed = std::span(drafts_).first(drafts);
  const std::span<const Token> too_early =
      may_end(position) ? std::span<const Token>() : accepted_->end_tokens;
  SampleRow row = sampler_->prepare(position, too_early, sampling.adjustments, assumed);
  row.drawable_tokens = drawable_tokens_;
  ThinkingMeter ahead = thinking_;
  for (const Token draft : assumed) ahead.observe(draft);
  const std::optional<Token> forced = ahead.forced();
  const std::vector<Token>& trace = accepted_->request.trace_decode_token_ids;
  const bool is_traced = position - prompt_tokens_ < std::ssize(trace);
  row.given_token = is_traced ? trace[position - prompt_tokens_] : forced.value_or(SampleRow::kDraw);

  const bool has_grammar = has_masks();
  if (has_grammar && masks_->has_failed_after(drafts)) return {row, Outlet::kFailure};
  const bool is_certain = forced && accepted_->processes_logprobs;
  if (!has_grammar && !accepted_->filter && !is_certain) return {row};

  const std::span<MaskWord> bits = add_mask(row, sampling);
  bool is_complete = false;
  if (has_grammar) {
    is_complete = copy_mask(drafts, bits);
    if (is_traced && !allows(bits.data(), row.given_token)) return {row, Outlet::kNotTheTrace};
  } else {
    allow_only_below(bits, drawable_tokens_);
  }
  for (const Token token : too_early) ban(bits, token);
  if (accepted_->filter && !forced) accepted_->filter->apply(output(), assumed, bits);
  if (allows_none(bits)) return {row, is_complete ? Outlet::kOnlyTheEnd : Outlet::kNothing};
  if (is_certain) {
    std::ranges::fill(bits, 0);
    allow(bits, *forced);
  }
  return {row};
}

std::span<MaskWord> Choice::add_mask(SampleRow& row, Sampling& sampling) const {
  row.mask = sampling.mask_count++;
  const std::size_t words = mask_words(accepted_->vocab_size);
  sampling.masks.resize(std::max(sampling.masks.size(), sampling.mask_count * words));
  return std::span(sampling.masks).subspan(row.mask * words, words);
}

// Returns whether the grammar is complete there, and so allows the end tokens.
bool Choice::copy_mask(int after_drafts, std::span<MaskWord> bits) const {
  const auto [filled, complete] = masks_->after(after_drafts);
  std::ranges::copy(filled, bits.begin());
  for (const Token token : accepted_->end_tokens) complete ? allow(bits, token) : ban(bits, token);
  return complete;
}

const char* Choice::field_at_fault() const {
  if (failure_ == kOffGrammar) return "trace_decode_token_ids";
  return failure_ == kFilteredOut ? "" : nullptr;
}

const char* Choice::failure_of(Outlet outlet) const {
  if (outlet == Outlet::kNothing) return accepted_->filter ? kFilteredOut : kDeadEnd;
  if (outlet == Outlet::kNotTheTrace) return kOffGrammar;
  return outlet == Outlet::kFailure ? masks_->failure().c_str() : nullptr;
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
    failure_ = failure_of(outlet);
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
    update.cached_tokens = cached_tokens.value_or(0);
    update.prompt = std::move(scored_prompt_);
    update.started = *started_;
    update.seed = accepted_->seed_of(index_);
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

void pad_sampling(Sampling& sampling, int rows) { sampling.rows.resize(rows, {.given_token = 0}); }

}  // namespace quire
