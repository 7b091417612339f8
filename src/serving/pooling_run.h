#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "engine/request_handle.h"
#include "serving/delta.h"
#include "serving/pooling_request.h"
#include "serving/service.h"

namespace quire::serving {

// A pooling request in progress, for one thread at a time. Destroying it cancels what is unfinished. It must
// not outlive its model.
class PoolingRun final : RequestWatcher {
 public:
  // Prepares the request, takes room for it and for a reply of these costs, and submits it. Throws
  // InvalidRequest before the engine has done any work.
  PoolingRun(ServedModel& model, TextPoolingRequest request, const Origin& origin, const ReplyCosts& costs);
  PoolingRun(const PoolingRun&) = delete;
  PoolingRun& operator=(const PoolingRun&) = delete;
  ~PoolingRun();

  // Waits up to `timeout`, and gives the results once, when they are all there.
  std::optional<PoolingResults> next(std::chrono::milliseconds timeout);

  bool done() const { return unfinished_ == 0; }
  const Account& account() const { return account_; }
  const std::string& fingerprint() const { return handle_->fingerprint(); }

 private:
  // The room for every output was taken at the start.
  bool may_leave_unread(std::size_t /*bytes*/) override { return true; }
  void generation_ended() override { allowance_->leave_queue(); }

  void collect(Update update);

  ServedModel* model_;
  std::chrono::steady_clock::time_point arrival_;
  Allowance* allowance_;
  std::size_t embedded_queries_ = 0;
  std::vector<int> input_tokens_;  // These two are by the engine's input.
  PoolingResults outputs_;
  int unfinished_ = 0;
  Account account_;
  std::optional<RequestHandle> handle_;  // It goes first, as it may call the watcher until then.
};

}  // namespace quire::serving
