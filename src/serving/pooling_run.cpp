#include "serving/pooling_run.h"

#include <cmath>
#include <utility>

#include "serving/errors.h"
#include "serving/footprint.h"

namespace quire::serving {
namespace {

// It is 0 for a vector of zeros, as in PyTorch.
float cosine_of(const std::vector<float>& a, const std::vector<float>& b) {
  double product = 0;
  double a_squared = 0;
  double b_squared = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    product += double{a[i]} * b[i];
    a_squared += double{a[i]} * a[i];
    b_squared += double{b[i]} * b[i];
  }
  return product == 0 ? 0 : static_cast<float>(product / std::sqrt(a_squared * b_squared));
}

PoolingResults cosines_of(const PoolingResults& embeddings, std::size_t queries) {
  PoolingResults scores;
  for (std::size_t i = queries; i < embeddings.size(); ++i) {
    scores.push_back({cosine_of(embeddings[queries == 1 ? 0 : i - queries], embeddings[i])});
  }
  return scores;
}

}  // namespace

PoolingRun::PoolingRun(ServedModel& model, TextPoolingRequest request, const Origin& origin,
                       const ReplyCosts& costs)
    : model_(&model), arrival_(origin.arrival), allowance_(origin.allowance) {
  const EngineInfo& engine = model.engine.info();
  PreparedPooling prepared = prepare_pooling(std::move(request), *model.inputs, engine, origin);
  allowance_->hold(Allowance::Use::kReply, pooling_reply_bytes(prepared, engine, costs));
  embedded_queries_ = prepared.embedded_queries;
  for (const PoolingInput& input : prepared.request.inputs) {
    account_.usage.prompt_tokens += input_tokens_.emplace_back(input.tokens.size());
  }
  outputs_.resize(input_tokens_.size());
  account_.pooled_inputs = unfinished_ = static_cast<int>(outputs_.size());
  handle_.emplace(model.engine.pool(std::move(prepared.request), this));
}

PoolingRun::~PoolingRun() {
  handle_.reset();
  model_->metrics.aborted(unfinished_);
}

std::optional<PoolingResults> PoolingRun::next(std::chrono::milliseconds timeout) {
  if (done()) return std::nullopt;
  for (Update& update : handle_->next(timeout)) collect(std::move(update));
  if (!done()) return std::nullopt;
  allowance_->leave_queue();
  PoolingResults outputs = std::exchange(outputs_, {});
  if (embedded_queries_ > 0) return cosines_of(outputs, embedded_queries_);
  return outputs;
}

void PoolingRun::collect(Update update) {
  if (update.finish == FinishReason::kAbort) throw aborted();
  const Metrics::Seconds queued = update.started - arrival_;
  model_->metrics.started(queued);
  const Metrics::Seconds ended = update.time - arrival_;
  model_->metrics.finished(FinishReason::kStop, {queued, ended, ended}, input_tokens_[update.choice], 0);
  if (!account_.started_seconds) account_.started_seconds = queued.count();
  account_.usage.cached_tokens += update.cached_tokens;
  outputs_[update.choice] = std::move(update.output);
  --unfinished_;
}

}  // namespace quire::serving
