#include "backend/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "backend/cpu/ops.h"
#include "backend/folds.h"
#include "backend/turns.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/size_text.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/sampling.h"

namespace quire {
namespace {

// The cache fills up with old prefixes, so by default it stays modest even where memory is plentiful.
constexpr std::int64_t kUsualCacheBytes = std::int64_t{4} << 30;

// It has done all of a call's work when the call returns.
class CpuBackend final : public Backend {
 public:
  CpuBackend(Program program, const BackendOptions& options, std::shared_ptr<ThreadPool> pool)
      : program_(std::move(program)),
        options_(options),
        pool_(std::move(pool)),
        ops_(program_, options.max_step_rows, *pool_) {
    for (int thread = 0; program_.lm_head() && thread < pool_->threads(); ++thread)
      sample_scratch_.emplace_back(program_.vocab_size);
    results_.reserve(options.max_step_rows);
  }

  std::string description() const override { return fmt::format("CPU ({})", cpu::instruction_set()); }

  void write(WeightId weight, int expert, std::span<const Tensor> whole) override {
    ops_.write(weight, expert, whole);
  }

  void prepare() override {}

  MemoryUse memory() const override {
    const std::int64_t available = available_memory_bytes();
    const std::int64_t wanted = std::max(kUsualCacheBytes, pages_of_one_context() * ops_.page_bytes());
    return {ops_.page_bytes(), std::min(wanted, available / 2),
            fmt::format("it may take half of the {} that is available", size_text(available)),
            ops_.state_bytes()};
  }

  void allocate_cache(const CacheSize& size) override { ops_.allocate_cache(size); }

  // Memory comes back as it is written, and the system would then kill the process rather than refuse it.
  void reside(const Residence& residence) override {
    const bool drops_weights = residence.weights == Residence::Weights::kDropped;
    if (has_dropped_weights_ && !drops_weights) {
      if (const std::int64_t room = available_memory_bytes(); matrix_bytes(program_) > room) {
        fail("the weights take {}, but only {} of memory is available", size_text(matrix_bytes(program_)),
             size_text(room));
      }
    }
    if (!residence.has_cache) ops_.release_cache();
    if (drops_weights) ops_.release_weights();
    has_dropped_weights_ = drops_weights;
  }

  void forward(const Batch& batch) override {
    tokens_ = batch.tokens;
    for (const Feed& feed : batch.feeds) tokens_[feed.row] = std::max(results_[feed.output].token, 0);
    ops_.start_step(batch, tokens_);
    for (std::size_t index = 0; index < program_.ops.size(); ++index) {
      if (options_.seat) options_.seat->offer_turn();
      timed([&] { std::visit(ops_, program_.ops[index]); },
            [&](StepTimes& times) -> auto& { return times.ops[index]; });
    }
    if (options_.times) options_.times->expert_bytes += ops_.expert_bytes_read();
  }

  void finish(const Sampling& sampling) override {
    if (const auto* rows = std::get_if<PooledRows>(&program_.head))
      return ops_.copy_rows(rows->value, pooled_);
    results_.resize(sampling.rows.size());
    cpu::Rows logits;
    for (int first = 0; first < std::ssize(results_); first += logits.count) {
      const auto sample_row = [&](int row, int thread) {
        results_[first + row] =
            cpu::sample(std::span(logits[row], program_.vocab_size), sampling.rows[first + row],
                        sampling.adjustments, sampling.masks, sample_scratch_[thread]);
      };
      timed([&] { logits = ops_.logits(first); }, &StepTimes::lm_head);
      timed([&] { pool_->for_each(logits.count, sample_row); }, &StepTimes::sampling);
    }
  }

  std::span<const SampleResult> wait() override { return results_; }
  std::span<const float> pooled() const override { return pooled_; }

 private:
  // At most, as a windowed group needs fewer.
  std::int64_t pages_of_one_context() const {
    return std::int64_t{program_.cache.groups} * ceil_div(options_.max_context, program_.cache.page_tokens);
  }

  template <typename Work, typename Place>
  void timed(const Work& work, const Place& place) const {
    if (!options_.times) return work();
    const auto start = std::chrono::steady_clock::now();
    work();
    std::invoke(place, *options_.times) += std::chrono::steady_clock::now() - start;
  }

  const Program program_;
  const BackendOptions options_;
  const std::shared_ptr<ThreadPool> pool_;
  cpu::Ops ops_;
  std::vector<std::int32_t> tokens_;                // The batch's, with its feeds.
  std::vector<cpu::SampleScratch> sample_scratch_;  // One for each thread.
  std::vector<SampleResult> results_;
  std::vector<float> pooled_;
  bool has_dropped_weights_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(Program program, const BackendOptions& options,
                                          std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<CpuBackend>(std::move(program), options, std::move(pool));
}

}  // namespace quire
