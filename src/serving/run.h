#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <vector>

#include "engine/request_handle.h"
#include "serving/choice_decoder.h"
#include "serving/footprint.h"
#include "serving/service.h"

namespace quire::serving {

// A request in progress, for one thread at a time. Destroying it cancels what is unfinished. It must not
// outlive its model.
class Run final : RequestWatcher {
 public:
  // Prepares the request, takes room for it and for a reply of these costs, compiles its grammar and submits
  // it. Throws InvalidRequest before the engine has done any work.
  Run(ServedModel& model, TextRequest request, const Origin& origin = {}, const ReplyCosts& costs = {});
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  // Waits up to `timeout`. A stream gets a Delta for each new token that shows anything. Any other request
  // gets nothing until it is done, and then a Delta with all of each choice, in order.
  std::vector<Delta> next(std::chrono::milliseconds timeout);

  bool done() const { return handle_->done() && backlog_.empty(); }
  bool streamed() const { return prepared_.output.stream; }
  const std::string& fingerprint() const { return handle_->fingerprint(); }
  const Usage& usage() const { return account_.usage; }
  const Account& account() const { return account_; }

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  struct Progress {
    ChoiceDecoder decoder;
    Metrics::Timeline times;  // So far.
  };

  bool may_leave_unread(std::size_t bytes) override;
  void generation_ended() override { allowance_->leave_queue(); }

  void compile_grammar(const Origin& origin);
  void fill_backlog(std::chrono::milliseconds timeout);
  std::vector<Delta> decode_backlog();
  Delta decode(Update update);
  void record_start(const Update& first);
  void hold_reply(const std::vector<Delta>& deltas);
  void collect(Delta delta);

  ServedModel* model_;
  PreparedRequest prepared_;
  TimePoint arrival_;
  Allowance* allowance_;
  ReplyCosts costs_;
  std::size_t known_reply_bytes_;
  ReplySize reply_size_;
  std::atomic<bool> overflowed_ = false;
  std::optional<StopMatcher> stops_;     // Each choice takes a copy, which shares its tables.
  std::optional<RequestHandle> handle_;  // It goes first, as it may call the watcher until then.
  std::deque<Update> backlog_;
  std::size_t backlog_bytes_ = 0;
  std::vector<bool> finished_;       // By choice.
  std::map<int, Progress> started_;  // Only those under way: thousands more may be waiting.
  bool has_reported_prompt_ = false;
  std::vector<Delta> whole_choices_;
  Account account_;
};

}  // namespace quire::serving
