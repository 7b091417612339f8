#include "engine/choice.h"

#include <algorithm>
#include <ctime>

namespace quire {
namespace {

constexpr const char* kBrokenLogits =
    "the model's logits are not finite: it overflows float16 (try --dtype bfloat16), or its weights hold NaN";
constexpr const char* kDeadEnd = "the grammar has led to a place where no token of the vocabulary can follow";
constexpr const char* kSlowGrammar = "the grammar took more than the limit of 2 s for one token: simplify it";

constexpr double kSlowMaskSeconds = 0.002;  // Most take a hundredth of this.
constexpr double kSlowestMaskSeconds = 2;

// Not the wall clock, by which any mask is slow on a busy machine.
double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

Choice::Choice(std::shared_ptr<AcceptedRequest> accepted, int index, int max_model_len, int drawable_tokens)
    : Sequence{.tokens = accepted->request.prompts[index / accepted->request.n],
               .request = accepted.get(),
               .table = BlockTable(accepted->salt)},
      accepted_(std::move(accepted)),
      index_(index),
      prompt_tokens_(static_cast<int>(tokens.size())),
      max_length_(accepted_->request.max_tokens ? prompt_tokens_ + *accepted_->request.max_tokens
                                                : max_model_len),
      drawable_tokens_(drawable_tokens) {
  first_wanted = accepted_->request.prompt_logprobs ? 0 : prompt_tokens_ - 1;
}

void Choice::mark_started(std::chrono::steady_clock::time_point now) {
  if (started_) return;
  started_ = now;
  sampler_.emplace(accepted_->sampling, tokens, accepted_->sample_of(index_));
}

bool Choice::add_draft(Token token) {
  if (std::ranges::binary_search(accepted_->end_tokens, token)) return false;
  drafts_.push_back(token);
  return true;
}

void Choice::add_to(Batch& batch, Sampling& sampling, int count) {
  const int end = computed + count + drafts();
  add_rows(batch, computed, end - computed);
  output_rows_ = 0;
  first_mask_ = sampling.mask_count;
  // The logits at a position are those of the token after it.
  for (int position = std::max(computed, first_wanted); position < std::min(end, max_length_ - 1);
       ++position) {
    SampleRow row = position + 1 < prompt_tokens_ ? SampleRow{.given_token = tokens[position + 1]}
                                                  : draw(position + 1, sampling);
    row.top_logprobs = accepted_->request.logprobs.value_or(SampleRow::kNoLogprobs);
    batch.output_rows.push_back(batch.slices.back().first_row + position - computed);
    sampling.rows.push_back(row);
    ++output_rows_;
  }
  outlets_.resize(sampling.mask_count - first_mask_);
}

void Choice::add_rows(Batch& batch, int first_position, int count) const {
  batch.page_ids.resize(table.groups());
  batch.slices.push_back({.first_row = static_cast<int>(batch.tokens.size()),
                          .tokens = count,
                          .first_position = first_position,
                          .first_page = static_cast<int>(batch.page_ids[0].size())});
  // A windowed group may have fewer of a long prompt's later pages, but each has those of this step.
  std::size_t pages = table.pages(0).size();
  for (int group = 1; group < table.groups(); ++group) pages = std::min(pages, table.pages(group).size());
  for (int group = 0; group < table.groups(); ++group) {
    const auto own = table.pages(group).first(pages);
    batch.page_ids[group].insert(batch.page_ids[group].end(), own.begin(), own.end());
  }
  const int known = static_cast<int>(tokens.size());
  for (int position = first_position; position < first_position + count; ++position) {
    batch.tokens.push_back(position < known ? tokens[position] : drafts_[position - known]);
  }
}

SampleRow Choice::draw(int position, Sampling& sampling) const {
  SampleRow row =
      sampler_->prepare(position, may_end(position) ? std::span<const Token>() : accepted_->end_tokens,
                        sampling.adjustments, std::span(drafts_).first(position - tokens.size()));
  row.drawable_tokens = drawable_tokens_;
  ThinkingMeter ahead = thinking_;
  for (const Token draft : std::span(drafts_).first(position - tokens.size())) ahead.observe(draft);
  row.given_token = ahead.forced().value_or(SampleRow::kDraw);
  if (accepted_->constraints.grammar) row.mask = sampling.mask_count++;
  return row;
}

void Choice::fill_masks(Sampling& sampling) {
  for (int i = 0; i < std::ssize(outlets_); ++i) outlets_[i] = fill_mask(i, first_mask_ + i, sampling);
}

Choice::Outlet Choice::fill_mask(int after_drafts, int mask, Sampling& sampling) {
  const std::size_t words = mask_words(accepted_->vocab_size);
  sampling.masks.resize(std::max(sampling.masks.size(), sampling.mask_count * words));
  const std::span bits = std::span(sampling.masks).subspan(mask * words, words);
  if (!matcher_) matcher_.emplace(*accepted_->constraints.grammar);
  const double start = thread_seconds();
  const bool complete = matcher_->fill_mask(std::span(tokens).subspan(prompt_tokens_),
                                            std::span(drafts_).first(after_drafts), bits);
  const double seconds = thread_seconds() - start;
  if (seconds > kSlowMaskSeconds) slow_mask_seconds_ += seconds;
  if (seconds > kSlowestMaskSeconds) failure_ = kSlowGrammar;

  const bool ends = complete && may_end(static_cast<int>(tokens.size()) + after_drafts);
  for (const Token token : accepted_->end_tokens) {
    MaskWord& word = bits[token / kMaskWordTokens];
    word = ends ? word | mask_bit(token) : word & ~mask_bit(token);
  }
  if (!allows_none(bits)) return Outlet::kTokens;
  return complete ? Outlet::kOnlyTheEnd : Outlet::kNothing;
}

void Choice::advance(std::span<const SampleResult>& results, std::vector<Update>& updates) {
  const std::span<const SampleResult> own = results.first(output_rows_);
  results = results.subspan(output_rows_);
  verdict_ = {.drafted = drafts()};
  for (const SampleResult& result : own) {
    if (result.token == SampleResult::kBroken) {
      failure_ = kBrokenLogits;
      break;
    }
    if (++first_wanted < prompt_tokens_) {
      scored_prompt_.push_back(scored(result));
      continue;
    }
    const Outlet outlet = outlets_.empty() ? Outlet::kTokens : outlets_[verdict_.accepted];
    if (outlet == Outlet::kNothing) failure_ = kDeadEnd;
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

// `drawn` is null if the choice ends without a token.
Update Choice::take(const SampleResult* drawn, std::optional<FinishReason> finish) {
  Update update{.choice = index_, .finish = finish};
  if (generated_tokens() == 0) {
    update.cached_tokens = *cached_tokens;
    update.prompt = std::move(scored_prompt_);
    update.started = *started_;
  }
  if (drawn) {
    update.token = scored(*drawn);
    tokens.push_back(drawn->token);
    sampler_->observe(drawn->token);
    thinking_.observe(drawn->token);
    if (std::ranges::binary_search(accepted_->end_tokens, drawn->token)) update.finish = FinishReason::kStop;
  }
  if (!update.finish && std::ssize(tokens) == max_length_) update.finish = FinishReason::kLength;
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

}  // namespace quire
