#include "serving/run.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "serving/errors.h"

namespace quire::serving {
namespace {

// As JSON, an update takes a hundred times its own memory, so a client that has fallen behind catches up in
// pieces.
constexpr std::size_t kMostStreamedAtOnce = 256;
constexpr ReplySize kLargestPiece = {.text_bytes = 32 << 10, .logprobs = 256, .token_ids = 4096};

}  // namespace

Run::Run(ServedModel& model, TextRequest request, const Origin& origin, const ReplyCosts& costs)
    : model_(&model),
      prepared_(prepare(std::move(request), model.prompter, model.defaults, model.engine.info(), origin)),
      arrival_(origin.arrival),
      allowance_(origin.allowance),
      costs_(costs),
      known_reply_bytes_(known_reply_bytes(prepared_, costs)),
      finished_(prepared_.request.prompts.size() * prepared_.request.n) {
  allowance_->hold(Allowance::Use::kRequest, request_bytes(prepared_, model.engine.info()));
  allowance_->hold(Allowance::Use::kPromised, promised_reply_bytes(prepared_, costs));
  allowance_->hold(Allowance::Use::kReply, known_reply_bytes_);
  if (prepared_.grammar_source) compile_grammar(origin);
  stops_.emplace(prepared_.output.stops, prepared_.output.include_stop);

  Request& params = prepared_.request;
  if (!params.sampling.seed && !params.default_seed) {
    if (const auto seed = model.seeds.next(origin.tenant)) params.default_seed = *seed % kDrawnSeeds;
  }
  for (const std::vector<Token>& prompt : params.prompts) account_.usage.prompt_tokens += std::ssize(prompt);
  handle_.emplace(model.engine.submit(params, prepared_.constraints, this));
}

Run::~Run() {
  handle_.reset();
  model_->metrics.aborted(static_cast<int>(std::count(finished_.begin(), finished_.end(), false)));
}

void Run::compile_grammar(const Origin& origin) {
  const grammar::Constraint& source = *prepared_.grammar_source;
  try {
    prepared_.constraints.grammar = model_->grammars.compile(source, origin.tenant, origin.check_wanted);
  } catch (const grammar::BadConstraint& refusal) {
    const std::string& field = refusal.field_in(source);
    throw InvalidRequest(field, fmt::format("'{}' cannot be made into a grammar: {}", field, refusal.what()));
  }
  // Only now is its size known.
  allowance_->hold(Allowance::Use::kRequest, request_bytes(prepared_, model_->engine.info()));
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
    std::ranges::move(handle_->next(timeout), std::back_inserter(backlog_));
  } catch (const std::runtime_error&) {
    if (!overflowed_) throw;
    throw StatusError(429, "The reply was read too slowly, and the server has no room to keep more of it.",
                      "", "queue_full");
  }
  for (const Update& update : backlog_) backlog_bytes_ += memory_bytes(update);
}

std::vector<Delta> Run::next(std::chrono::milliseconds timeout) {
  if (done()) return {};
  if (backlog_.empty()) fill_backlog(timeout);
  std::vector<Delta> deltas = decode_backlog();
  hold_reply(deltas);
  if (streamed()) return deltas;

  for (Delta& delta : deltas) collect(std::move(delta));
  if (!done()) return {};
  allowance_->hold(Allowance::Use::kPromised, 0);
  return std::exchange(whole_choices_, {});
}

std::vector<Delta> Run::decode_backlog() {
  std::vector<Delta> deltas;
  ReplySize size;
  const auto is_enough = [&] {
    return deltas.size() >= kMostStreamedAtOnce || size.text_bytes >= kLargestPiece.text_bytes ||
           size.logprobs >= kLargestPiece.logprobs || size.token_ids >= kLargestPiece.token_ids;
  };
  while (!backlog_.empty() && !(streamed() && is_enough())) {
    Update update = std::move(backlog_.front());
    backlog_.pop_front();
    backlog_bytes_ -= memory_bytes(update);
    if (finished_[update.choice]) continue;  // The engine ran past a stop string.
    Delta delta = decode(std::move(update));
    if (delta.first || delta.finish || !delta.text.empty() || !delta.parts.empty() || !delta.tokens.empty() ||
        !delta.ids.empty()) {
      size.add(delta);
      deltas.push_back(std::move(delta));
    }
  }
  allowance_->hold(Allowance::Use::kBacklog, backlog_bytes_);
  if (handle_->done()) generation_ended();  // A stop string ends it before the engine knows.
  return deltas;
}

Delta Run::decode(Update update) {
  const int choice = update.choice;
  const Metrics::Seconds time = update.time - arrival_;
  if (!started_.contains(choice)) {
    started_.emplace(choice, Progress{ChoiceDecoder(prepared_, model_->prompter.tokenizer(), *stops_),
                                      {update.started - arrival_, time, time}});
    record_start(update);
  }
  Progress& progress = started_.at(choice);

  if (update.token) {
    ++account_.usage.completion_tokens;
    if (progress.decoder.generated_tokens() > 0)
      model_->metrics.later_token(time - progress.times.last_token);
  }
  progress.times.last_token = time;

  const int reasoning_before = progress.decoder.reasoning_tokens();
  Delta delta = progress.decoder.push(std::move(update));
  if (prepared_.output.reports_prompt_once && std::exchange(has_reported_prompt_, true)) delta.prompt = {};
  account_.usage.reasoning_tokens += progress.decoder.reasoning_tokens() - reasoning_before;
  if (delta.finish) {
    model_->metrics.finished(*delta.finish, progress.times,
                             static_cast<int>(prepared_.request.prompts[choice / prepared_.request.n].size()),
                             progress.decoder.generated_tokens());
    handle_->cancel(choice);
    finished_[choice] = true;
    started_.erase(choice);
  }
  return delta;
}

void Run::record_start(const Update& first) {
  if (first.choice % prepared_.request.n == 0) account_.usage.cached_tokens += first.cached_tokens;
  const Metrics::Seconds queued = first.started - arrival_;
  model_->metrics.started(queued);
  if (!account_.started_seconds) account_.started_seconds = queued.count();
  if (!first.token) return;
  const Metrics::Seconds waited = first.time - arrival_;
  model_->metrics.first_token(waited);
  if (!account_.first_token_seconds) account_.first_token_seconds = waited.count();
}

void Run::hold_reply(const std::vector<Delta>& deltas) {
  if (streamed() && !costs_.stream_keeps_all) reply_size_ = {};
  for (const Delta& delta : deltas) reply_size_.add(delta);
  if (!streamed()) reply_size_.check();
  allowance_->hold(Allowance::Use::kReply, std::max(known_reply_bytes_, reply_size_.bytes(costs_)));
}

void Run::collect(Delta delta) {
  if (delta.choice >= std::ssize(whole_choices_)) whole_choices_.resize(delta.choice + 1);
  Delta& choice = whole_choices_[delta.choice];
  choice.choice = delta.choice;
  if (delta.first) {
    choice.first = true;
    choice.seed = delta.seed;
    choice.prompt = std::move(delta.prompt);
  }
  choice.ids.insert(choice.ids.end(), delta.ids.begin(), delta.ids.end());
  choice.text += delta.text;
  std::ranges::move(delta.tokens, std::back_inserter(choice.tokens));
  for (chat::Part& part : delta.parts) append(choice.parts, std::move(part));
  choice.finish = delta.finish;
  choice.stop = std::move(delta.stop);
  choice.stop_token = delta.stop_token;
}

}  // namespace quire::serving
