// Tensor parallelism: one Backend that passes each call on to a backend on every GPU, each on its own thread.
// What a rank holds, and where it meets the others, is all in its Program.
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "backend/cuda/gpu_backend.h"
#include "backend/cuda/step_tuner.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

// NCCL's kernels wait for their peers, so those of two models can deadlock if the GPUs start them in
// different orders. Work that spans GPUs is therefore queued under one lock, and runs after all that was
// queued before.
struct WorkOrder {
  // It lasts as long as a backend has it.
  static std::shared_ptr<WorkOrder> of_process() {
    static std::mutex making;
    static std::weak_ptr<WorkOrder> current;
    const std::scoped_lock lock(making);
    std::shared_ptr<WorkOrder> order = current.lock();
    if (!order) current = order = std::make_shared<WorkOrder>();
    return order;
  }

  std::mutex mutex;
  std::vector<Event> last_work;  // By GPU.
};

class ParallelBackend final : public Backend {
 public:
  ParallelBackend(std::span<const Program> programs, const BackendOptions& options)
      : first_program_(programs.front()),
        options_(options),
        unclaimed_peers_(programs.size()),
        ranks_(programs.size()),
        threads_(static_cast<int>(programs.size()), [this](int rank) {
          ranks_[rank].reset();
          unclaimed_peers_[rank].reset();
        }) {
    options_.threads = std::max(1, options.threads / threads_.ranks());
    threads_.run([](int rank) { open_device(rank); });
    // On a rank's thread, since only those have a time limit.
    std::vector<std::unique_ptr<Peers>> peers;
    threads_.run([&](int rank) {
      if (rank == 0) peers = Peers::create(threads_);
    });
    unclaimed_peers_ = std::move(peers);
    std::vector<std::string> descriptions(ranks_.size());
    threads_.run([&](int rank) {
      unclaimed_peers_[rank]->connect();
      threads_.meet();  // So that nothing is allocated while a rank's message is under way.
      ranks_[rank] = make_gpu_backend(programs[rank], options_, std::move(unclaimed_peers_[rank]));
      descriptions[rank] = ranks_[rank]->description();
    });
    description_ = std::ranges::count(descriptions, descriptions[0]) == threads_.ranks()
                       ? fmt::format("{} x {}", threads_.ranks(), descriptions[0])
                       : fmt::format("{}", fmt::join(descriptions, " + "));
  }

  std::string description() const override { return description_; }

  void write(WeightId weight, int expert, std::span<const Tensor> whole) override {
    threads_.run([&](int rank) { ranks_[rank]->write(weight, expert, whole); });
  }

  void prepare() override {
    threads_.run([&](int rank) { ranks_[rank]->prepare(); });
  }

  // One block table serves all ranks, so the fullest GPU decides.
  MemoryUse memory() const override {
    std::vector<MemoryUse> uses(ranks_.size());
    threads_.run([&](int rank) { uses[rank] = ranks_[rank]->memory(); });
    return std::ranges::min(uses, {}, &MemoryUse::default_cache_bytes);
  }

  void allocate_cache(const CacheSize& size) override {
    threads_.run([&](int rank) { ranks_[rank]->allocate_cache(size); });
    if (!first_program_.lm_head()) return;  // It has no graphs.
    if (!options_.enforce_eager) probe_for_deadlock();
    StepTuning tuning{.program = first_program_,
                      .options = options_,
                      .cache = size,
                      .can_overlap = true,
                      .set_style = std::bind_front(&ParallelBackend::set_style, this)};
    for (const auto& gpu : ranks_) {
      tuning.can_overlap &= gpu->can_overlap();
      tuning.kernels += gpu->gemm_choices();
    }
    tune_steps(*this, tuning);
  }

  // Freeing memory waits for the whole GPU, and so must not meet another model's half-launched exchange.
  void reside(const Residence& residence) override {
    const std::scoped_lock lock(order_->mutex);
    std::string shortage = shortage_in([&](GpuBackend& gpu) { gpu.reserve(residence); });
    if (shortage.empty()) shortage = shortage_in([&](GpuBackend& gpu) { gpu.renew_graphs(residence); });
    threads_.run([&](int rank) {
      GpuBackend& gpu = *ranks_[rank];
      gpu.settle(shortage.empty() ? residence : gpu.residence());
    });
    if (!shortage.empty()) throw OutOfMemory(shortage);
  }

  void forward(const Batch& batch) override {
    queue_in_order([&](GpuBackend& gpu) { gpu.forward(batch); });
  }

  void finish(const Sampling& sampling) override {
    queue_in_order([&](GpuBackend& gpu) { gpu.finish(sampling); });
  }

  std::span<const SampleResult> wait() override {
    std::span<const SampleResult> results;
    threads_.run([&](int rank) {
      const auto own = ranks_[rank]->wait();
      if (rank != 0) return;
      results = own;
      pooled_ = ranks_[rank]->pooled();
    });
    return results;
  }

  std::span<const float> pooled() const override { return pooled_; }

 private:
  // Runs it on every rank. Running out of memory fails none of them: the first such message is returned.
  std::string shortage_in(const std::function<void(GpuBackend&)>& task) {
    std::vector<std::string> shortages(ranks_.size());
    threads_.run([&](int rank) {
      try {
        task(*ranks_[rank]);
      } catch (const OutOfMemory& error) {
        shortages[rank] = fmt::format("GPU {}: {}", rank, error.what());
      }
    });
    std::erase(shortages, "");
    return shortages.empty() ? "" : shortages.front();
  }

  void queue_in_order(const auto& queue_work) {
    const std::scoped_lock lock(order_->mutex);
    if (order_->last_work.size() < ranks_.size()) order_->last_work.resize(ranks_.size());
    threads_.run([&](int rank) {
      GpuBackend& gpu = *ranks_[rank];
      Event& last_work = order_->last_work[rank];
      if (!last_work) last_work = make_event();
      check(cudaStreamWaitEvent(gpu.stream(), last_work.get()), "run a step");
      queue_work(gpu);
      check(cudaEventRecord(last_work.get(), gpu.stream()), "run a step");
    });
  }

  void set_style(int graph_rows, const StepStyle& style) {
    threads_.run([&](int rank) { ranks_[rank]->set_style(graph_rows, style); });
  }

  // NVIDIA warns that graphs with NCCL's kernels may deadlock when one process launches them on several GPUs.
  // Steps of one row take milliseconds, and show that at the start.
  void probe_for_deadlock() {
    constexpr std::chrono::seconds kLimit(20);
    const Batch first{.tokens = {0},
                      .slices = {{0, 1, 0, 0}},
                      .page_ids = std::vector(first_program_.cache.groups, std::vector{0}),
                      .states = {StateSlice()},
                      .output_rows = {0}};
    Batch second = first;
    second.feeds = {{.row = 0, .output = 0}};
    const Sampling greedy{.rows = {SampleRow()}};
    set_style(1, {});
    const auto run_graph_alone = [&](int rank) {
      ranks_[rank]->forward({});
      ranks_[rank]->finish({});
      ranks_[rank]->wait();
    };
    const auto run_ahead = [&](int rank) {
      GpuBackend& gpu = *ranks_[rank];
      gpu.forward(first);
      gpu.finish(greedy);
      gpu.forward(second);
      gpu.wait();
      gpu.finish(greedy);
      gpu.wait();
    };
    try {
      threads_.run(run_graph_alone, kLimit);
      threads_.run(run_ahead, kLimit);
    } catch (const std::runtime_error& error) {
      fail("the GPUs did not finish their first graph (--enforce-eager turns graphs off): {}", error.what());
    }
  }

  const Program first_program_;
  BackendOptions options_;  // Of each rank.
  std::string description_;
  std::span<const float> pooled_;
  const std::shared_ptr<WorkOrder> order_ = WorkOrder::of_process();

  // A rank's thread destroys its own, at once if any rank fails.
  std::vector<std::unique_ptr<Peers>> unclaimed_peers_;  // Until the backends have them.
  std::vector<std::unique_ptr<GpuBackend>> ranks_;
  mutable RankThreads threads_;
};

}  // namespace

std::unique_ptr<Backend> make_parallel_backend(std::span<const Program> ranks,
                                               const BackendOptions& options) {
  return std::make_unique<ParallelBackend>(ranks, options);
}

}  // namespace quire::cuda
