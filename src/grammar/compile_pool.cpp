#include "grammar/compile_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/machine.h"

namespace quire {
namespace {

using namespace std::chrono_literals;

constexpr int kLaneWidth = 2;
constexpr auto kQuickCpuTime = 1s;
constexpr auto kMeasureEvery = 10ms;  // A worker can take about 20 MiB more in this time.
constexpr std::int64_t kMaxCompileBytes = std::int64_t{1} << 30;  // Resident in a worker.
constexpr std::int64_t kMostIdleBytes = 256 << 20;

}  // namespace

CompilePool::CompilePool(std::vector<std::string> tokens, std::chrono::seconds max_cpu_time)
    : tokens_(std::move(tokens)),
      threads_(std::clamp(usable_cores() / 4, 1, 8)),  // The engine's keep running meanwhile.
      compiler_(tokens_, threads_),
      max_cpu_time_(max_cpu_time),
      quick_lane_(kLaneWidth),
      slow_lane_(kLaneWidth) {}

CompileResult CompilePool::compile(const std::string& tag, const Requester& requester) {
  std::optional<Lane::Ticket> quick(std::in_place, quick_lane_, requester.tenant);
  std::optional<Lane::Ticket> slow;
  quick->wait_for_turn(requester.check_wanted);
  for (std::unique_ptr<CompileWorker> worker = start(tag);;) {
    if (worker->wait(kMeasureEvery)) return finish(std::move(worker), tag);
    requester.check_wanted();
    // CPU time, so that a busy machine refuses no more than an idle one.
    if (worker->cpu_time() > max_cpu_time_) {
      return {.refusal = fmt::format("compiling it takes more than the limit of {} s (--max-grammar-seconds)",
                                     max_cpu_time_.count())};
    }
    if (worker->resident_bytes() > kMaxCompileBytes) {
      return {.refusal = fmt::format("compiling it takes more than the limit of {} MiB of memory",
                                     kMaxCompileBytes >> 20)};
    }
    if (slow || worker->cpu_time() <= kQuickCpuTime) continue;

    // It goes on if the slow lane has room, and otherwise starts again in its turn.
    if (!slow.emplace(slow_lane_, requester.tenant).has_turn()) worker.reset();
    quick.reset();
    slow->wait_for_turn(requester.check_wanted);
    if (!worker) worker = start(tag);
  }
}

std::unique_ptr<CompileWorker> CompilePool::start(const std::string& tag) {
  std::unique_ptr<CompileWorker> worker;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(idle_, [](const auto& idle) { return idle->is_gone(); });
    if (!idle_.empty()) {
      worker = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!worker) worker = std::make_unique<CompileWorker>(tokens_, threads_);
  worker->start(tag);
  return worker;
}

CompileResult CompilePool::finish(std::unique_ptr<CompileWorker> worker, const std::string& tag) {
  const std::string refusal = worker->take_refusal();
  if (!worker->is_gone() && worker->resident_bytes() <= kMostIdleBytes) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kLaneWidth) idle_.push_back(std::move(worker));
  }
  worker.reset();
  if (!refusal.empty()) return {.refusal = refusal};
  return {.grammar = compiler_.compile(tag)};
}

}  // namespace quire
