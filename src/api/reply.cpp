#include "api/reply.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/footprint.h"
#include "api/job_limits.h"

namespace quire::api {
namespace {

std::size_t reply_bytes(const ReplySize& size, const ReplyCosts& costs) {
  return costs.fixed_bytes + size.text_bytes * costs.per_text_byte + size.logprobs * costs.per_logprob;
}

std::size_t known_reply_bytes(const Job& job, const ReplyCosts& costs) {
  return reply_bytes(job.stream ? ReplySize() : ReplySize::of_echoes(job), costs);
}

// Logprobs make a whole reply large, and a refusal near its end would waste all the work. Without a stated
// length, the bound is the context, which few answers come near.
std::size_t promised_reply_bytes(const Job& job, const ReplyCosts& costs) {
  constexpr std::size_t kAmpleBytesOfToken = 16;
  const Request& request = job.request;
  if (job.stream || !request.logprobs || !job.states_length || !request.max_tokens) return 0;
  const std::size_t tokens = request.prompts.size() * request.n * *request.max_tokens;
  ReplySize size = ReplySize::of_echoes(job);
  size.text_bytes = std::min(size.text_bytes + tokens * kAmpleBytesOfToken, kMaxReplyTextBytes);
  size.logprobs = std::min(size.logprobs + tokens * (1 + *request.logprobs), kMaxReplyLogprobs);
  return reply_bytes(size, costs);
}

class GeneratedReply final : public Reply {
 public:
  GeneratedReply(std::unique_ptr<Run> run, std::unique_ptr<Format> format, Allowance& allowance)
      : run_(std::move(run)),
        format_(std::move(format)),
        allowance_(&allowance),
        costs_(format_->costs()),
        known_bytes_(known_reply_bytes(run_->job(), costs_)) {}

  bool streamed() const override { return run_->job().stream; }
  bool done() const override { return run_->done(); }
  bool names_events() const override { return format_->names_events(); }
  Json error_chunk(const std::exception& error) override { return format_->error_chunk(error); }
  const Account* account() const override { return &run_->account(); }

  std::vector<Json> next(std::chrono::milliseconds timeout) override {
    std::vector<Json> ready;
    if (done()) return ready;
    std::vector<Delta> deltas = run_->next(timeout);
    count(deltas);
    if (streamed()) {
      for (const Delta& delta : deltas) format_->add_chunks(delta, run_->usage(), ready);
      if (done()) format_->add_last_chunks(run_->usage(), ready);
    } else {
      for (Delta& delta : deltas) collect(std::move(delta));
      if (done()) {
        allowance_->hold(Allowance::Use::kPromised, 0);
        ready.push_back(format_->whole(std::exchange(choices_, {}), run_->usage()));
      }
    }
    return ready;
  }

 private:
  void count(const std::vector<Delta>& deltas) {
    if (streamed() && !costs_.stream_keeps_all) size_ = {};
    for (const Delta& delta : deltas) size_.add(delta);
    if (!streamed()) size_.check();
    allowance_->hold(Allowance::Use::kReply, std::max(known_bytes_, reply_bytes(size_, costs_)));
  }

  void collect(Delta delta) {
    if (delta.choice >= std::ssize(choices_)) choices_.resize(delta.choice + 1);
    Delta& choice = choices_[delta.choice];
    choice.choice = delta.choice;
    choice.text += delta.text;
    std::ranges::move(delta.tokens, std::back_inserter(choice.tokens));
    for (Part& part : delta.parts) append(choice.parts, std::move(part));
    choice.finish = delta.finish;
    choice.stop = std::move(delta.stop);
  }

  std::unique_ptr<Run> run_;
  std::unique_ptr<Format> format_;
  Allowance* allowance_;
  ReplyCosts costs_;
  std::size_t known_bytes_;
  std::vector<Delta> choices_;
  ReplySize size_;
};

class ReadyReply final : public Reply {
 public:
  explicit ReadyReply(Json body) { unread_.push_back(std::move(body)); }

  bool streamed() const override { return false; }
  bool done() const override { return unread_.empty(); }
  bool names_events() const override { return false; }
  Json error_chunk(const std::exception& error) override { return body_of(error); }
  const Account* account() const override { return nullptr; }
  std::vector<Json> next(std::chrono::milliseconds) override { return std::exchange(unread_, {}); }

 private:
  std::vector<Json> unread_;
};

}  // namespace

void hold_room(const Job& job, const Format& format, const EngineInfo& engine, Allowance& allowance) {
  allowance.hold(Allowance::Use::kJob, job_bytes(job, engine));
  allowance.hold(Allowance::Use::kPromised, promised_reply_bytes(job, format.costs()));
  allowance.hold(Allowance::Use::kReply, known_reply_bytes(job, format.costs()));
}

std::unique_ptr<Reply> generated_reply(std::unique_ptr<Run> run, std::unique_ptr<Format> format,
                                       Allowance& allowance) {
  return std::make_unique<GeneratedReply>(std::move(run), std::move(format), allowance);
}

std::unique_ptr<Reply> ready_reply(Json body) { return std::make_unique<ReadyReply>(std::move(body)); }

}  // namespace quire::api
