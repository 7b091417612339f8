#include "api/reply.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/job_limits.h"

namespace quire::api {
namespace {

class GeneratedReply final : public Reply {
 public:
  GeneratedReply(std::unique_ptr<Run> run, std::unique_ptr<Format> format)
      : run_(std::move(run)), format_(std::move(format)) {}

  bool streamed() const override { return run_->job().stream; }
  bool done() const override { return run_->done(); }
  bool names_events() const override { return format_->names_events(); }
  Json error_chunk(const std::exception& error) override { return format_->error_chunk(error); }
  const Account* account() const override { return &run_->account(); }

  std::vector<Json> next(std::chrono::milliseconds timeout) override {
    std::vector<Json> ready;
    if (done()) return ready;
    if (streamed()) {
      for (const Delta& delta : run_->next(timeout)) format_->add_chunks(delta, run_->usage(), ready);
      if (done()) format_->add_last_chunks(run_->usage(), ready);
    } else {
      for (Delta& delta : run_->next(timeout)) collect(std::move(delta));
      if (done()) ready.push_back(format_->whole(choices_, run_->usage()));
    }
    return ready;
  }

 private:
  void collect(Delta delta) {
    size_.add(delta);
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

std::unique_ptr<Reply> generated_reply(std::unique_ptr<Run> run, std::unique_ptr<Format> format) {
  return std::make_unique<GeneratedReply>(std::move(run), std::move(format));
}

std::unique_ptr<Reply> ready_reply(Json body) { return std::make_unique<ReadyReply>(std::move(body)); }

}  // namespace quire::api
