#include "api/run.h"

#include <algorithm>
#include <iterator>

#include "api/job_limits.h"

namespace quire::api {
namespace {

// As JSON, an update takes a hundred times its own memory, so a client that has fallen behind catches up in
// pieces.
constexpr std::size_t kMostStreamedAtOnce = 256;
constexpr ReplySize kLargestPiece = {.text_bytes = 32 << 10, .logprobs = 256};

}  // namespace

Run::Run(Job job, StepLoop& engine, const Tokenizer& tokenizer, Metrics& metrics, Allowance& allowance)
    : job_(std::move(job)),
      tokenizer_(&tokenizer),
      metrics_(&metrics),
      allowance_(&allowance),
      stops_(job_.stops, job_.include_stop),
      generation_(engine.submit(job_.request, job_.constraints, this)),
      finished_(job_.request.prompts.size() * job_.request.n) {
  for (const std::vector<Token>& prompt : job_.request.prompts)
    account_.usage.prompt_tokens += std::ssize(prompt);
}

Run::~Run() {
  generation_.reset();
  metrics_->aborted(static_cast<int>(std::count(finished_.begin(), finished_.end(), false)));
}

bool Run::may_leave_unread(std::size_t bytes) {
  try {
    allowance_->hold(Allowance::Use::kUnread, bytes);
    return true;
  } catch (const StatusError&) {
    overflowed_ = true;
    return false;
  }
}

void Run::fill_backlog(std::chrono::milliseconds timeout) {
  try {
    std::ranges::move(generation_->next(timeout), std::back_inserter(backlog_));
  } catch (const std::runtime_error&) {
    if (!overflowed_) throw;
    throw StatusError(429, "The reply was read too slowly, and the server has no room to keep more of it.",
                      "", "queue_full");
  }
  for (const Update& update : backlog_) backlog_bytes_ += memory_bytes(update);
}

std::vector<Delta> Run::next(std::chrono::milliseconds timeout) {
  if (backlog_.empty()) fill_backlog(timeout);
  std::vector<Delta> deltas;
  ReplySize size;
  const auto is_enough = [&] {
    return deltas.size() >= kMostStreamedAtOnce || size.text_bytes >= kLargestPiece.text_bytes ||
           size.logprobs >= kLargestPiece.logprobs;
  };
  while (!backlog_.empty() && !(job_.stream && is_enough())) {
    Update update = std::move(backlog_.front());
    backlog_.pop_front();
    backlog_bytes_ -= memory_bytes(update);
    if (finished_[update.choice]) continue;  // The engine ran past a stop string.
    Delta delta = decode(std::move(update));
    if (delta.first || delta.finish || !delta.text.empty() || !delta.parts.empty() || !delta.tokens.empty()) {
      size.add(delta);
      deltas.push_back(std::move(delta));
    }
  }
  allowance_->hold(Allowance::Use::kBacklog, backlog_bytes_);
  if (generation_->done()) generation_ended();  // A stop string ends it before the engine knows.
  return deltas;
}

Delta Run::decode(Update update) {
  const int choice = update.choice;
  if (!started_.contains(choice)) {
    started_.emplace(choice, Progress{ChoiceDecoder(job_, *tokenizer_, stops_), {}});
    record_start(update);
  }
  Progress& progress = started_.at(choice);

  if (update.token) {
    ++account_.usage.completion_tokens;
    if (progress.decoder.generated_tokens() > 0) metrics_->later_token(update.time - progress.last_update);
  }
  progress.last_update = update.time;

  const int thought_before = progress.decoder.reasoning_tokens();
  Delta delta = progress.decoder.push(std::move(update));
  account_.usage.reasoning_tokens += progress.decoder.reasoning_tokens() - thought_before;
  if (delta.finish) {
    metrics_->finished(*delta.finish, progress.last_update - job_.origin.arrival,
                       static_cast<int>(job_.request.prompts[choice / job_.request.n].size()),
                       progress.decoder.generated_tokens());
    generation_->cancel(choice);
    finished_[choice] = true;
    started_.erase(choice);
  }
  return delta;
}

void Run::record_start(const Update& first) {
  if (first.choice % job_.request.n == 0) account_.usage.cached_tokens += first.cached_tokens;
  const Metrics::Seconds queued = first.started - job_.origin.arrival;
  metrics_->started(queued);
  if (!account_.started_seconds) account_.started_seconds = queued.count();
  if (!first.token) return;
  const Metrics::Seconds waited = first.time - job_.origin.arrival;
  metrics_->first_token(waited);
  if (!account_.first_token_seconds) account_.first_token_seconds = waited.count();
}

}  // namespace quire::api
