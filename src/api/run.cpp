#include "api/run.h"

#include <algorithm>
#include <iterator>

namespace quire::api {
namespace {

// As JSON, an update takes a hundred times its own memory, so a client that has fallen behind catches up in
// pieces.
constexpr std::size_t kMostStreamedAtOnce = 256;

constexpr std::size_t kQueuedChoiceBytes = 1024;  // Beside its copy of the prompt.

}  // namespace

Run::Run(Job job, Engine& engine, const Tokenizer& tokenizer, Metrics& metrics)
    : job_(std::move(job)),
      tokenizer_(&tokenizer),
      metrics_(&metrics),
      stops_(job_.stops, job_.include_stop),
      generation_(engine.submit(job_.request)),
      finished_(job_.request.prompts.size() * job_.request.n) {
  for (const std::vector<Token>& prompt : job_.request.prompts) {
    account_.usage.prompt_tokens += std::ssize(prompt);
    account_.queued_bytes += job_.request.n * (kQueuedChoiceBytes + sizeof(Token) * prompt.size());
  }
}

Run::~Run() { metrics_->aborted(static_cast<int>(std::count(finished_.begin(), finished_.end(), false))); }

std::vector<Delta> Run::next(std::chrono::milliseconds timeout) {
  if (backlog_.empty()) std::ranges::move(generation_.next(timeout), std::back_inserter(backlog_));
  std::vector<Delta> deltas;
  while (!backlog_.empty() && (!job_.stream || deltas.size() < kMostStreamedAtOnce)) {
    Update update = std::move(backlog_.front());
    backlog_.pop_front();
    if (finished_[update.choice]) continue;  // The engine ran past a stop string.
    Delta delta = decode(std::move(update));
    if (delta.first || delta.finish || !delta.text.empty() || !delta.parts.empty() || !delta.tokens.empty()) {
      deltas.push_back(std::move(delta));
    }
  }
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
    generation_.cancel(choice);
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
