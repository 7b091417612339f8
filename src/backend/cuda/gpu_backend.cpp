// The Backend on one GPU. All work is on one stream, so a step that runs ahead starts where the last one
// ends:
//
//   forward   copy the inputs, feed tokens from the last results, run the ops as a graph or one by one
//   finish    run the LM head and sample, unless the program pools; copy the results to the host, record an
//   event wait      for that event
//
// A program that pools has no decodes, and so no graphs and no styles to tune.
#include "backend/cuda/gpu_backend.h"

#include <algorithm>
#include <map>
#include <optional>

#include "backend/cuda/event_clock.h"
#include "backend/cuda/graphs.h"
#include "backend/cuda/ops.h"
#include "backend/cuda/pooled_results.h"
#include "backend/cuda/sampler.h"
#include "backend/cuda/step_tuner.h"
#include "backend/host_data.h"
#include "base/error.h"
#include "base/size_text.h"

namespace quire::cuda {
namespace {

// Left to the driver, which loads a kernel's code at its first use. The second holds for a cache of any size.
constexpr std::int64_t kDriverReserveBytes = 256 << 20;
constexpr std::int64_t kLeastFreeBytes = 64 << 20;

struct StepGraph {
  StepStyle style;
  ReadyGraph graph;
};

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(Program program, const BackendOptions& options, std::unique_ptr<Peers> peers)
      : program_(std::move(program)),
        options_(options),
        device_(open_device(program_.shard.rank)),
        free_bytes_at_start_(memory_info().free_bytes),
        stream_(make_stream(pools() ? StreamPriority::kBackground : StreamPriority::kUrgent)),
        fast_(run_self_test(program_, options, device_, stream())),
        ops_(program_, options, device_, fast_, peers.get(), stream()),
        finished_(make_event()),
        uploader_(program_.dtype, options.threads, stream()),
        peers_(std::move(peers)) {
    if (const auto* rows = std::get_if<PooledRows>(&program_.head)) {
      pooled_.emplace(program_.values[rows->value].columns, options.max_step_slices);
    } else {
      sampler_.emplace(program_.vocab_size, options.max_step_rows, ops_.max_logit_rows(), stream());
    }
  }

  std::string description() const override {
    return fmt::format("CUDA ({}, nvcc " QUIRE_NVCC_VERSION ", {} attention, {}{})", device_.name,
                       fast_.wgmma_attention ? "wgmma" : "mma", ops_.gemms().description(),
                       fast_.fp8 == Fp8Arithmetic::kNone ? "" : " in FP8");
  }

  void write(WeightId id, int expert, std::span<const Tensor> whole) override {
    if (residence_.weights != Residence::Weights::kOnDevice) fail("the weights are not on the GPU");
    const WeightDecl& weight = program_.weights[id];
    if (weight.kind == WeightDecl::Kind::kVector) {
      uploader_.write_vector(own_vector(weight, whole), ops_.weights()[id], expert);
    } else {
      uploader_.write_matrix(own_matrix(weight, whole), ops_.weights()[id], expert);
    }
  }

  void prepare() override {
    check(cudaStreamSynchronize(stream()), "copy the weights");
    if (const double seconds = options_.kernel_tuning_seconds; seconds > 0) {
      ops_.tune_gemms(pools() ? seconds : seconds * (1 - kStepTuningShare));
    }
    if (!pools()) reserve_graphs();
  }

  // The utilization is this backend's share of the whole GPU, so that engines can share one. What it has used
  // is the fall in the GPU's free memory, so they must start one after another.
  MemoryUse memory() const override {
    const auto [free, total] = memory_info();
    const auto share =
        static_cast<std::int64_t>(options_.gpu_memory_utilization * static_cast<double>(total));
    const std::int64_t used = free_bytes_at_start_ - free;
    return {ops_.page_bytes(),
            std::min(share - used, free - kDriverReserveBytes) - ops_.rope_bytes(options_.max_context),
            fmt::format("the model takes {}, --gpu-memory-utilization {} allows {}, and {} of {} is free",
                        size_text(used), options_.gpu_memory_utilization, size_text(share), size_text(free),
                        size_text(total)),
            ops_.state_bytes()};
  }

  void allocate_cache(const CacheSize& size) override {
    cache_size_ = size;
    ops_.upload_positions(size.context);
    ops_.allocate_cache(size);
    require_room_for_driver();
    if (peers_) return;
    if (!pools()) {
      tune_steps(*this, {.program = program_,
                         .options = options_,
                         .cache = size,
                         .can_overlap = can_overlap(),
                         .kernels = gemm_choices(),
                         .set_style = std::bind_front(&CudaBackend::set_style, this)});
    }
    if (!options_.times) return;
    clock_.emplace(stream());  // Not for the trials, whose times are kept.
    ops_.count_expert_bytes();
  }

  void reside(const Residence& residence) override {
    try {
      reserve(residence);
      renew_graphs(residence);
    } catch (const OutOfMemory&) {
      settle(residence_);
      throw;
    }
    settle(residence);
  }

  void reserve(const Residence& residence) override {
    ops_.weights().reserve(residence.weights);
    if (residence.has_cache && !residence_.has_cache) ops_.allocate_cache(cache_size_);
    if (resumes(residence)) require_room_for_driver();
  }

  // The ranks meet while they record, so all of that comes before anything takes memory.
  void renew_graphs(const Residence& residence) override {
    if (!resumes(residence)) return;
    std::map<int, Graph> recorded;
    for (const auto& [rows, bucket] : graphs_) recorded[rows] = record_step(rows, bucket.style);
    for (const auto& [rows, graph] : recorded) replace_graph(graphs_[rows], graph);
  }

  void settle(const Residence& residence) override {
    check(cudaStreamSynchronize(stream()), "move the weights");
    ops_.weights().settle(residence.weights);
    if (!residence.has_cache) ops_.free_cache();
    residence_ = residence;
  }

  Residence residence() const override { return residence_; }

  void forward(const Batch& batch) override {
    if (residence_ != Residence()) fail("a step needs the weights and the KV cache on the GPU");
    StepInputs& inputs = ops_.inputs();
    const auto bucket =
        inputs.can_pad(batch) ? graphs_.lower_bound(static_cast<int>(batch.tokens.size())) : graphs_.end();
    const bool has_graph = bucket != graphs_.end();
    inputs.pack(batch, has_graph ? bucket->first : 0,
                pools() ? std::span<const std::int32_t>() : sampler_->first_entries());
    inputs.send(stream());
    if (!batch.feeds.empty()) feed();
    ops_.set_style(has_graph ? bucket->second.style : eager_style_);
    if (clock_) return clock_->run([&] { queue_ops(); });
    if (!has_graph) return queue_ops();
    check(cudaGraphLaunch(bucket->second.graph.get(), stream()), "launch a step's graph");
    if (peers_) peers_->await_launches();
  }

  void finish(const Sampling& sampling) override {
    if (!pools()) {
      sample(sampling);
    } else if (has_results()) {
      pooled_->fetch(ops_.pooled_rows(), static_cast<int>(ops_.inputs().arrays().output_rows.size()),
                     stream());
    }
    mark_finished();
  }

  std::span<const SampleResult> wait() override {
    await_finished();
    if (clock_) {
      clock_->add_laps();
      options_.times->expert_bytes += ops_.take_expert_bytes();
    }
    return !pools() && has_results() ? sampler_->unpack() : std::span<const SampleResult>();
  }

  std::span<const float> pooled() const override {
    return pools() ? pooled_->values() : std::span<const float>();
  }

  bool can_overlap() const override { return fast_.overlap; }
  std::string gemm_choices() const override { return ops_.gemms().choices(); }

  void set_style(int graph_rows, const StepStyle& style) override {
    if (graph_rows == kNoGraph) {
      eager_style_ = style;
      return;
    }
    StepGraph& bucket = graphs_[graph_rows] = {style};
    replace_graph(bucket, record_step(graph_rows, style));
  }

  void repeat(const Op& op) override { std::visit(ops_, op); }

  void repeat_head() override {
    for (int first = load_.first; first < load_.end(); first += ops_.max_logit_rows()) {
      const int rows = std::min(ops_.max_logit_rows(), load_.end() - first);
      const auto [logits, spare] = ops_.logits(first, rows);
      if (has_results()) sampler_->sample(first, rows, logits, spare, ops_.queue());
    }
    if (clock_) clock_->end_lap(options_.times->lm_head);
  }

  cudaStream_t stream() const override { return stream_.get(); }

 private:
  bool pools() const { return program_.lm_head() == nullptr; }
  bool has_results() const { return program_.shard.rank == 0; }

  // Whether steps become possible again.
  bool resumes(const Residence& residence) const {
    return residence == Residence() && residence_ != residence;
  }

  void require_room_for_driver() const {
    const std::int64_t free = memory_info().free_bytes;
    if (free >= kLeastFreeBytes) return;
    throw OutOfMemory(fmt::format(
        "out of GPU memory: the KV cache of {} leaves {} free, and the driver needs {} (see "
        "--kv-cache-memory-bytes)",
        size_text(cache_size_.pages * ops_.page_bytes() + cache_size_.states * ops_.state_bytes()),
        size_text(free), size_text(kLeastFreeBytes)));
  }

  void sample(const Sampling& sampling) {
    sampler_->start(sampling);
    for (int first = 0; first < std::ssize(sampling.rows); first = load_.end()) {
      if (first > 0) {
        mark_finished();
        await_finished();
      }
      load_ = {first, sampler_->end_of_load(first) - first};
      if (has_results()) sampler_->send(sampling, load_.first, load_.end());
      clock_ ? clock_->run([&] { repeat_head(); }) : repeat_head();
    }
    if (has_results()) sampler_->fetch();
  }

  void feed() {
    if (peers_) peers_->share_results(sampler_->entries(), stream());
    const StepInputs::Arrays& arrays = ops_.inputs().arrays();
    const Range own = program_.own_tokens();
    check(feed_tokens(arrays.feeds, sampler_->entries().data(), own.first, own.count, arrays.tokens.data(),
                      stream()),
          "feed the sampled tokens");
  }

  void queue_ops() {
    for (std::size_t index = 0; index < program_.ops.size(); ++index) {
      std::visit(ops_, program_.ops[index]);
      if (clock_) clock_->end_lap(options_.times->ops[index]);
    }
  }

  void mark_finished() { check(cudaEventRecord(finished_.get(), stream()), "run a step"); }

  void await_finished() {
    if (peers_) return peers_->await_event(finished_.get());
    check(cudaEventSynchronize(finished_.get()), "run a step");
  }

  // A decode step of `rows` rows. It is recorded with only padding, whose launches are those of any other.
  Graph record_step(int rows, const StepStyle& style) {
    ops_.inputs().pack({}, rows);
    ops_.set_style(style);
    return record_graph(stream(), [&] { queue_ops(); });
  }

  void replace_graph(StepGraph& bucket, const Graph& graph) const {
    bucket.graph.reset();  // The old one's memory goes first.
    bucket.graph = make_ready(graph, stream());
    check(cudaStreamSynchronize(stream()), "upload a graph");
  }

  // Nothing recorded here can run, as there is no cache yet. It makes the driver and cuBLAS take the memory
  // that graphs and kernels need, before the cache is sized from what is left.
  void reserve_graphs() {
    const std::vector<int> buckets = graph_buckets(options_);
    if (buckets.empty()) return;
    for (int rows = options_.max_step_rows; rows > buckets.back(); rows /= 2) record_step(rows, {});
    for (const int rows : buckets) set_style(rows, {});
  }

  const Program program_;
  const BackendOptions options_;
  const DeviceInfo device_;
  const std::int64_t free_bytes_at_start_;
  const Stream stream_;
  const FastPaths fast_;
  Ops ops_;
  std::optional<Sampler> sampler_;  // There is one of these two.
  std::optional<PooledResults> pooled_;
  const Event finished_;
  WeightUploader uploader_;  // It stays, so that a write between steps needs no memory.
  std::optional<EventClock> clock_;
  // Null on one GPU. It stands here to be destroyed after the graphs, and before any memory.
  const std::unique_ptr<Peers> peers_;
  std::map<int, StepGraph> graphs_;  // By rows.
  StepStyle eager_style_;
  CacheSize cache_size_;
  Residence residence_;
  Range load_;  // The output rows that the sampler has.
};

}  // namespace

std::unique_ptr<GpuBackend> make_gpu_backend(const Program& program, const BackendOptions& options,
                                             std::unique_ptr<Peers> peers) {
  return std::make_unique<CudaBackend>(program, options, std::move(peers));
}

}  // namespace quire::cuda
