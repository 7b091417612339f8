// Fills grammar masks away from the engine's thread, beside the model's layers.
//
// A usual mask takes microseconds, but a hostile grammar can make each take a fifth of a second. So tenants
// take turns, none may have more than half of the workers, and the requests whose last mask was slow share a
// quarter.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "engine/accepted_request.h"
#include "grammar/matcher.h"

namespace quire {

// One choice's masks: for the token after its output, and after each of its drafts. From start() until they
// are there a worker owns it, and the engine's thread may call only is_busy(), has() and cancel().
class MaskTask {
 public:
  struct Mask {
    std::span<const MaskWord> bits;
    bool may_end;
  };

  explicit MaskTask(std::shared_ptr<AcceptedRequest> request) : request_(std::move(request)) {}

  // Returns whether there is anything new to do, for which it must then go to the workers.
  bool start(std::span<const Token> output, std::span<const Token> drafts);

  bool is_busy() const { return is_busy_.load(std::memory_order_acquire); }

  // Whether it has the masks for these, or has failed at one of them.
  bool has(std::span<const Token> output, std::span<const Token> drafts) const;

  Mask after(int drafts) const;

  // A mask after a draft that turns out wrong is never needed, so its failure must not be the choice's.
  bool has_failed_after(int drafts) const { return !failure_.empty() && drafts >= std::ssize(may_end_); }
  const std::string& failure() const { return failure_; }

  void cancel() { is_cancelled_ = true; }

 private:
  friend class MaskWorkers;

  std::size_t words() const { return mask_words(request_->vocab_size); }
  std::size_t masks_in_common(std::span<const Token> output, std::span<const Token> drafts) const;
  void fill(const std::function<void()>& has_turned_slow);
  void fail(std::string cause);

  std::shared_ptr<AcceptedRequest> request_;
  std::optional<GrammarMatcher> matcher_;
  std::atomic<std::size_t> matcher_bytes_ = 0;
  std::function<void()> poll_;  // Of the fill under way.
  std::vector<Token> output_;
  std::vector<Token> drafts_;
  std::vector<MaskWord> bits_;
  std::vector<bool> may_end_;  // One for each mask that is filled.
  std::string failure_;
  std::atomic<bool> is_busy_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

// For the engine's thread. The workers start with the first task.
class MaskWorkers {
 public:
  // `patience` is the most that a step waits for its masks. A worker sleeps for `delay` before each task,
  // and calls `on_done` after it.
  MaskWorkers(std::chrono::microseconds patience, std::chrono::microseconds delay,
              std::function<void()> on_done)
      : patience_(patience), delay_(delay), on_done_(std::move(on_done)) {}

  // Tasks are handed over together, which wakes each worker once.
  void add(std::shared_ptr<MaskTask> task) { added_.push_back(std::move(task)); }
  void launch();

  // Until all tasks are done that are not slow, or patience runs out.
  void wait();

 private:
  using Queue = std::deque<std::shared_ptr<MaskTask>>;

  struct Tenant {
    std::string name;
    Queue quick;
    Queue slow;
    int working = 0;
    int working_on_slow = 0;
    int awaited = 0;  // Tasks that are not done, and not known to be slow.
  };

  void work(const std::stop_token& stop);
  bool run(const std::shared_ptr<MaskTask>& task, Tenant& tenant, bool is_slow);
  void limit_memory(const std::shared_ptr<MaskTask>& task);
  bool has_all_that_are_awaited() const;
  void stop_awaiting(Tenant& tenant);

  const std::chrono::microseconds patience_;
  const std::chrono::microseconds delay_;
  const std::function<void()> on_done_;
  std::vector<std::shared_ptr<MaskTask>> added_;

  // mutex_ guards these.
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::condition_variable all_there_;
  std::list<Tenant> tenants_;  // Those with tasks, the next in turn first.
  int workers_ = 0;
  // Under way. A task that only turns out slow takes none, or new requests could take all.
  int slow_turns_ = 0;
  std::set<std::weak_ptr<MaskTask>, std::owner_less<>> large_;  // Those whose matchers take unusual memory.

  std::vector<std::jthread> threads_;  // Last, so that they stop first.
};

}  // namespace quire
