#include "engine/mask_workers.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/machine.h"

namespace quire {
namespace {

// The first mask in a state that allows most of a large vocabulary takes less.
constexpr std::chrono::milliseconds kSlowMask(5);

// Few outputs take more than the first to follow. Those that do share the second.
constexpr std::size_t kUsualMatcherBytes = 8 << 20;
constexpr std::size_t kLargeMatchersBytes = 1 << 30;

}  // namespace

// How many masks, filled or not, are the same for these as for the last start().
std::size_t MaskTask::masks_in_common(std::span<const Token> output, std::span<const Token> drafts) const {
  if (output.size() != output_.size()) return 0;
  return std::ranges::mismatch(drafts, drafts_).in1 - drafts.begin() + 1;
}

// A failure is that of the first mask that is not filled.
bool MaskTask::has(std::span<const Token> output, std::span<const Token> drafts) const {
  if (is_busy()) return false;
  const std::size_t common = masks_in_common(output, drafts);
  return common > may_end_.size() ? !failure_.empty() : common > drafts.size();
}

bool MaskTask::start(std::span<const Token> output, std::span<const Token> drafts) {
  if (is_busy() || has(output, drafts)) return false;
  failure_.clear();
  may_end_.resize(std::min(may_end_.size(), masks_in_common(output, drafts)));
  output_.insert(output_.end(), output.begin() + std::ssize(output_), output.end());
  drafts_.assign(drafts.begin(), drafts.end());
  is_busy_ = true;
  return true;
}

MaskTask::Mask MaskTask::after(int drafts) const {
  return {std::span(bits_).subspan(drafts * words(), words()), may_end_[drafts]};
}

void MaskTask::fill(const std::function<void()>& has_turned_slow) {
  const auto start = std::chrono::steady_clock::now();
  bool is_slow = false;
  poll_ = [&] {
    if (is_cancelled_) throw std::runtime_error("the request was cancelled");
    if (is_slow || std::chrono::steady_clock::now() - start < kSlowMask) return;
    request_->has_slow_masks = is_slow = true;
    has_turned_slow();
  };
  try {
    poll_();
    if (!matcher_) matcher_.emplace(*request_->constraints.grammar, [this] { poll_(); });
    bits_.resize((drafts_.size() + 1) * words());
    for (std::size_t drafts = may_end_.size(); drafts <= drafts_.size(); ++drafts) {
      may_end_.push_back(matcher_->fill_mask(output_, std::span(drafts_).first(drafts),
                                             std::span(bits_).subspan(drafts * words(), words())));
    }
    matcher_bytes_ = matcher_->memory_bytes();
  } catch (const std::exception& error) {
    fail(error.what());
  }
  request_->has_slow_masks = is_slow;
}

void MaskTask::fail(std::string cause) {
  failure_ = std::move(cause);
  matcher_.reset();
  matcher_bytes_ = 0;
}

void MaskWorkers::launch() {
  if (added_.empty()) return;
  const std::scoped_lock lock(mutex_);
  if (threads_.empty()) {
    workers_ = std::clamp(usable_cores() / 2, 4, 16);
    for (int worker = 0; worker < workers_; ++worker)
      threads_.emplace_back(std::bind_front(&MaskWorkers::work, this));
  }
  std::unordered_map<std::string_view, Tenant*> by_name;
  for (Tenant& tenant : tenants_) by_name[tenant.name] = &tenant;
  for (std::shared_ptr<MaskTask>& task : added_) {
    const std::string& name = task->request_->request.tenant;
    Tenant*& tenant = by_name[name];
    if (!tenant) tenant = &tenants_.emplace_back(Tenant{name});
    const bool is_slow = task->request_->has_slow_masks;
    tenant->awaited += !is_slow;
    (is_slow ? tenant->slow : tenant->quick).push_back(std::move(task));
  }
  // Each worker that finds more to do wakes the next.
  has_work_.notify_one();
  added_.clear();
}

void MaskWorkers::wait() {
  if (threads_.empty()) return;
  std::unique_lock lock(mutex_);
  all_there_.wait_for(lock, patience_, [&] { return has_all_that_are_awaited(); });
}

// No step waits for a tenant whose slow tasks have all of its workers.
bool MaskWorkers::has_all_that_are_awaited() const {
  return std::ranges::all_of(tenants_, [&](const Tenant& tenant) {
    return tenant.awaited == 0 || tenant.working_on_slow == workers_ / 2;
  });
}

void MaskWorkers::stop_awaiting(Tenant& tenant) {
  --tenant.awaited;
  if (has_all_that_are_awaited()) all_there_.notify_one();
}

void MaskWorkers::work(const std::stop_token& stop) {
  const auto may_do_quick = [&](const Tenant& tenant) {
    return !tenant.quick.empty() && tenant.working < workers_ / 2;
  };
  const auto may_do_slow = [&](const Tenant& tenant) {
    return !tenant.slow.empty() && tenant.working < workers_ / 2 && slow_turns_ < workers_ / 4;
  };
  const auto next_tenant = [&] {
    return std::ranges::find_if(
        tenants_, [&](const Tenant& tenant) { return may_do_slow(tenant) || may_do_quick(tenant); });
  };
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [&] { return next_tenant() != tenants_.end(); }) &&
         !stop.stop_requested()) {
    const auto tenant = next_tenant();
    const bool is_slow = may_do_slow(*tenant);
    Queue& queue = is_slow ? tenant->slow : tenant->quick;
    const std::shared_ptr<MaskTask> task = std::move(queue.front());
    queue.pop_front();
    if (!is_slow && task->request_->has_slow_masks) {  // A sibling has shown that since.
      tenant->slow.push_back(task);
      stop_awaiting(*tenant);
      continue;
    }
    tenants_.splice(tenants_.end(), tenants_, tenant);
    ++tenant->working;
    tenant->working_on_slow += is_slow;
    slow_turns_ += is_slow;
    if (next_tenant() != tenants_.end()) has_work_.notify_one();

    lock.unlock();
    const bool was_slow = run(task, *tenant, is_slow);
    lock.lock();

    slow_turns_ -= is_slow;
    tenant->working_on_slow -= was_slow;
    if (!was_slow) stop_awaiting(*tenant);
    if (--tenant->working == 0 && tenant->quick.empty() && tenant->slow.empty()) tenants_.erase(tenant);
  }
}

// Returns whether it has come to count as slow.
bool MaskWorkers::run(const std::shared_ptr<MaskTask>& task, Tenant& tenant, bool is_slow) {
  std::this_thread::sleep_for(delay_);
  task->fill([&] {
    if (std::exchange(is_slow, true)) return;
    const std::scoped_lock lock(mutex_);
    ++tenant.working_on_slow;
    stop_awaiting(tenant);
  });
  if (task->matcher_bytes_ > kUsualMatcherBytes) limit_memory(task);
  task->is_busy_.store(false, std::memory_order_release);
  on_done_();
  return is_slow;
}

void MaskWorkers::limit_memory(const std::shared_ptr<MaskTask>& task) {
  std::size_t bytes = 0;
  {
    const std::scoped_lock lock(mutex_);
    large_.insert(task);
    std::erase_if(large_, [&](const std::weak_ptr<MaskTask>& one) {
      const std::shared_ptr<MaskTask> live = one.lock();
      if (live) bytes += live->matcher_bytes_;
      return !live;
    });
  }
  if (bytes <= kLargeMatchersBytes) return;
  task->may_end_.clear();
  task->fail(
      "the running requests' grammars take more than the limit of 1 GiB: simplify this one, or try again "
      "later");
}

}  // namespace quire
