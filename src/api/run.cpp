#include "api/run.h"

#include <algorithm>

namespace quire::api {
namespace {

Generation submit(const Job& job, Engine& engine, const Tokenizer& tokenizer) {
  Request request = job.request;
  // Many a chat model's config.json lacks the token that ends its turn.
  const std::optional<Token> end = tokenizer.end_token();
  if (end && *end < engine.info().vocab_size && !request.ignore_eos) request.stop_token_ids.push_back(*end);
  return engine.submit(std::move(request));
}

}  // namespace

Run::Run(Job job, TimePoint arrival, Engine& engine, const Tokenizer& tokenizer, Metrics& metrics)
    : job_(std::move(job)),
      arrival_(arrival),
      tokenizer_(&tokenizer),
      metrics_(&metrics),
      stops_(job_.stops, job_.include_stop),
      generation_(submit(job_, engine, tokenizer)),
      finished_(job_.request.prompts.size() * job_.request.n) {
  for (const std::vector<Token>& prompt : job_.request.prompts) usage_.prompt_tokens += std::ssize(prompt);
}

Run::~Run() { metrics_->aborted(static_cast<int>(std::count(finished_.begin(), finished_.end(), false))); }

std::vector<Delta> Run::next(std::chrono::milliseconds timeout) {
  std::vector<Delta> deltas;
  for (Update& update : generation_.next(timeout)) {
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
  if (!started_.contains(choice))
    started_.emplace(choice, Progress{ChoiceDecoder(job_, *tokenizer_, stops_), {}});
  Progress& progress = started_.at(choice);

  if (choice % job_.request.n == 0) usage_.cached_tokens += update.cached_tokens;
  if (update.token) {
    ++usage_.completion_tokens;
    if (progress.decoder.generated_tokens() == 0) {
      metrics_->first_token(update.time - arrival_);
    } else {
      metrics_->later_token(update.time - progress.last_update);
    }
  }
  progress.last_update = update.time;

  const int thought_before = progress.decoder.reasoning_tokens();
  Delta delta = progress.decoder.push(std::move(update));
  usage_.reasoning_tokens += progress.decoder.reasoning_tokens() - thought_before;
  if (delta.finish) {
    metrics_->finished(*delta.finish, progress.last_update - arrival_,
                       static_cast<int>(job_.request.prompts[choice / job_.request.n].size()),
                       progress.decoder.generated_tokens());
    generation_.cancel(choice);
    finished_[choice] = true;
    started_.erase(choice);
  }
  return delta;
}

}  // namespace quire::api
