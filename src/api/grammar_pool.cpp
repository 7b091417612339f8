#include "api/grammar_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "api/limits.h"
#include "base/machine.h"

namespace quire::api {
namespace {

using namespace std::chrono_literals;

constexpr int kLaneWidth = 2;
constexpr auto kQuickCpuTime = 1s;
constexpr auto kMeasureEvery = 10ms;  // A worker can take about 20 MiB more in this time.
constexpr std::int64_t kMostIdleBytes = 256 << 20;

}  // namespace

GrammarPool::GrammarPool(std::vector<std::string> tokens, std::chrono::seconds max_cpu_time)
    : tokens_(std::move(tokens)),
      threads_(std::clamp(usable_cores() / 4, 1, 8)),  // The engine's keep running meanwhile.
      compiler_(tokens_, threads_),
      max_cpu_time_(max_cpu_time),
      quick_lane_(kLaneWidth),
      slow_lane_(kLaneWidth) {}

GrammarPool::Outcome GrammarPool::compile(const std::string& format, const Origin& origin) {
  std::optional<Lane::Ticket> quick(std::in_place, quick_lane_, origin.tenant);
  std::optional<Lane::Ticket> slow;
  quick->wait_for_turn(origin.check_wanted);
  for (std::unique_ptr<GrammarWorker> worker = start(format);;) {
    if (worker->wait(kMeasureEvery)) return finish(std::move(worker), format);
    origin.check_wanted();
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
    if (!slow.emplace(slow_lane_, origin.tenant).has_turn()) worker.reset();
    quick.reset();
    slow->wait_for_turn(origin.check_wanted);
    if (!worker) worker = start(format);
  }
}

std::unique_ptr<GrammarWorker> GrammarPool::start(const std::string& format) {
  std::unique_ptr<GrammarWorker> worker;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(idle_, [](const auto& idle) { return idle->is_gone(); });
    if (!idle_.empty()) {
      worker = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!worker) worker = std::make_unique<GrammarWorker>(tokens_, threads_);
  worker->start(format);
  return worker;
}

GrammarPool::Outcome GrammarPool::finish(std::unique_ptr<GrammarWorker> worker, const std::string& format) {
  const std::string refusal = worker->take_refusal();
  if (!worker->is_gone() && worker->resident_bytes() <= kMostIdleBytes) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kLaneWidth) idle_.push_back(std::move(worker));
  }
  worker.reset();
  if (!refusal.empty()) return {.refusal = refusal};
  return {.grammar = compiler_.compile(format)};
}

}  // namespace quire::api
