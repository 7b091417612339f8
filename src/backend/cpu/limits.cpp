#include "backend/cpu/limits.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <vector>

#include "backend/cpu/arena.h"
#include "base/machine.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/peak.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/thread_pool.h"

namespace quire {
namespace {

constexpr std::int64_t kReadBytes = std::int64_t{1} << 30;  // Several times a large last-level cache.

// No power of two, so that the streams of a task do not meet in one set of a cache.
constexpr std::size_t kTaskWords = std::size_t{8} * 16 * 4099;

// The rates of `tries` loops, whose tasks each return how much they did, from the least up.
template <typename Task>
std::vector<double> sorted_rates(ThreadPool& pool, int tries, int tasks, const Task& task) {
  std::vector<double> rates(tries);
  for (double& rate : rates) {
    std::atomic<std::int64_t> done = 0;
    const auto start = std::chrono::steady_clock::now();
    pool.for_each(tasks, [&](int index, int) { done += task(index); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    rate = static_cast<double>(done) / time.count();
  }
  std::ranges::sort(rates);
  return rates;
}

// A median, since memory that is shared with other machines has bursts which no workload could count on.
double read_rate(ThreadPool& pool) {
  constexpr std::int64_t kTaskBytes = kTaskWords * sizeof(std::uint32_t);
  const int tasks = static_cast<int>(std::min(kReadBytes, available_memory_bytes() / 2) / kTaskBytes);
  Arena arena;
  auto* words = arena.allocate<std::uint32_t>(tasks * kTaskWords);
  const auto words_of = [&](int task) { return std::span(words + task * kTaskWords, kTaskWords); };
  // Memory that was never written is all one page of zeros.
  pool.for_each(tasks, [&](int task, int) { std::ranges::fill(words_of(task), task + 1); });

  double best = 0;
  for (const int streams : {1, 2, 4, 8}) {
    const auto read = [&](int task) {
      cpu::read_streams(words_of(task), streams);
      return kTaskBytes;
    };
    best = std::max(best, sorted_rates(pool, 5, tasks, read)[2]);
  }
  return best;
}

// A loop takes about a millisecond: long beside a hand-off, and short enough to fit between interruptions.
double arithmetic_rate(ThreadPool& pool, cpu::PeakRun (*chains)(int rounds)) {
  return sorted_rates(pool, 100, 64 * pool.threads(), [&](int) { return chains(8'000).operations; }).back();
}

}  // namespace

CpuLimits measure_cpu_limits(int threads, ElementType dtype) {
  ThreadPool pool(threads, numa_homes(threads));
  const bool has_dot = dtype == ElementType::kBFloat16 && cpu::has_bfloat16_dot();
  return {.instruction_set = cpu::instruction_set(),
          .threads = threads,
          .read_bytes = read_rate(pool),
          .float_operations = std::max(arithmetic_rate(pool, cpu::run_float_chains),
                                       has_dot ? arithmetic_rate(pool, cpu::run_bfloat16_chains) : 0),
          .int8_operations = arithmetic_rate(pool, cpu::run_int8_chains)};
}

}  // namespace quire
