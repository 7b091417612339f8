// The Backend on one GPU and one stream. The residual, the updates to it and the logits are FP32; what
// enters a GEMM or the cache has the spec's 16-bit precision.
#include <algorithm>
#include <map>

#include "backend/cuda/backends.h"
#include "backend/cuda/gemms.h"
#include "backend/cuda/graphs.h"
#include "backend/cuda/step_inputs.h"
#include "backend/cuda/step_masks.h"
#include "backend/cuda/step_tuner.h"
#include "backend/cuda/weights.h"
#include "base/error.h"
#include "base/size_text.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/layers.h"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/sampling.h"

namespace quire::cuda {
namespace {

// With this many rows, reading the head's weights once more costs no more than multiplying by them.
constexpr int kMaxLogitRows = 256;
constexpr std::int64_t kMaxPartialBytes = 64 << 20;
// Left to the driver, which loads a kernel's code at its first use. The second holds for a cache of any size.
constexpr std::int64_t kDriverReserveBytes = 256 << 20;
constexpr std::int64_t kLeastFreeBytes = 64 << 20;
// About what memory delivers in the gap that a decode's attention leaves, and a third of an H100's L2.
constexpr int kPrefetchBytes = 16 << 20;

struct DeviceBuffer final : Buffer {
  ElementType type = ElementType::kFloat32;
  int row_bytes = 0;  // Padding included, which stays zero.
  int rows = 0;
  DeviceMemory memory;
};

struct StepGraphs {
  StepStyle style;
  ReadyGraph layers;
  ReadyGraph with_sampling;  // May be null.
};

DeviceBuffer& own(Buffer& buffer) { return static_cast<DeviceBuffer&>(buffer); }
const DeviceBuffer& own(const Buffer& buffer) { return static_cast<const DeviceBuffer&>(buffer); }
const DeviceWeight& own(const Weight& weight) { return static_cast<const DeviceWeight&>(weight); }

std::int64_t partial_bytes(const BackendSpec& spec) { return partial_floats(spec.attention) * sizeof(float); }

int partials_for(const BackendSpec& spec) {
  const std::int64_t most = std::int64_t{spec.max_step_rows} * Splits().count(spec.max_context);
  return static_cast<int>(std::min(most, kMaxPartialBytes / partial_bytes(spec)));
}

std::int64_t result_bytes(const BackendSpec& spec) {
  return std::int64_t{spec.max_step_rows} * (1 + kMaxTopLogprobs) * sizeof(ResultEntry);
}

int logit_rows(const BackendSpec& spec) { return std::min(spec.max_step_rows, kMaxLogitRows); }
std::int64_t logit_floats(const BackendSpec& spec) {
  return std::int64_t{logit_rows(spec)} * padded(spec.vocab_size);
}

// One operation at a time uses the scratch memory.
std::int64_t scratch_bytes(const BackendSpec& spec) {
  const std::int64_t rows = spec.max_step_rows;
  const int half = bytes_of(spec.precision);
  const int full = bytes_of(ElementType::kFloat32);
  const std::int64_t shares = spec.ranks > 1 ? Peers::sum_scratch_floats(rows * padded(spec.hidden_size)) : 0;
  return std::max({partials_for(spec) * partial_bytes(spec),            // attend
                   rows * padded(spec.hidden_size) * full,              // keep_output_rows
                   rows * padded(spec.attention.out_columns()) * half,  // keep_output_rows
                   shares * full,                                       // reduce
                   2 * logit_floats(spec) * full});                     // sample
}

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(const BackendSpec& spec, std::unique_ptr<Peers> peers)
      : spec_(spec),
        rank_(peers ? peers->rank() : 0),
        device_(open_device(rank_)),
        free_bytes_at_start_(memory_info().free_bytes),
        stream_(make_stream()),
        fast_(run_self_test(spec, device_, stream())),
        uploader_(std::make_unique<WeightUploader>(spec.precision, spec.threads, stream())),
        inputs_(spec, vocabulary_part(spec.vocab_size, rank_, spec.ranks),
                {partials_for(spec), device_.multiprocessors}, stream()),
        masks_(logit_rows(spec), spec.vocab_size, stream()),
        scratch_(allocate_device(scratch_bytes(spec), "scratch memory (see --max-num-batched-tokens)")),
        gemms_(make_gemms(spec, device_, fast_, std::span(scratch_.get(), scratch_bytes(spec)), stream())),
        device_results_(allocate_device(result_bytes(spec), "a step's results")),
        host_results_(allocate_pinned(result_bytes(spec))),
        results_(spec.max_step_rows),
        peers_(std::move(peers)) {}

  const BackendSpec& spec() const override { return spec_; }

  std::string description() const override {
    return fmt::format("CUDA ({}, {} attention, {})", device_.name, fast_.wgmma_attention ? "wgmma" : "mma",
                       gemms_->description());
  }

  std::unique_ptr<Weight> load_matrix(std::span<const Tensor> parts, WeightFormat format, Cut) override {
    return uploader_->matrix(parts, format);
  }

  std::unique_ptr<Weight> load_gated_matrix(const Tensor& gate, const Tensor& up,
                                            WeightFormat format) override {
    return uploader_->gated_matrix(gate, up, format);
  }

  std::unique_ptr<Weight> load_vector(const Tensor& vector, Cut) override {
    return uploader_->vector(vector);
  }

  std::unique_ptr<Buffer> allocate(BufferRole role) override {
    auto buffer = std::make_unique<DeviceBuffer>();
    const bool is_fp32 = role == BufferRole::kResidual || role == BufferRole::kUpdate;
    buffer->type = is_fp32 ? ElementType::kFloat32 : spec_.precision;
    buffer->row_bytes = padded(spec_.columns(role)) * bytes_of(buffer->type);
    const std::int64_t bytes = std::int64_t{spec_.max_step_rows} * buffer->row_bytes;
    buffer->memory = allocate_device(bytes, "activations (see --max-num-batched-tokens)");
    check(cudaMemsetAsync(buffer->memory.get(), 0, bytes, stream()), "clear a buffer");
    return buffer;
  }

  void define_step(std::function<void()> operations, const Buffer& normed, const Weight& head) override {
    operations_ = std::move(operations);
    normed_ = &own(normed);
    head_ = &own(head);
    if (spec_.kernel_tuning_seconds > 0) {
      gemms_->tune(list_gemms(), spec_.kernel_tuning_seconds * (1 - kStepTuningShare));
    }
    reserve_graphs();
  }

  std::int64_t page_bytes() const override { return spec_.layers * layer_page_bytes(); }

  // The utilization is this backend's share of the whole GPU, so that engines can share one. What it has used
  // is the fall in the GPU's free memory, so they must start one after another.
  std::int64_t default_cache_bytes() const override {
    const auto [free, total] = memory_info();
    const auto share = static_cast<std::int64_t>(spec_.gpu_memory_utilization * static_cast<double>(total));
    const std::int64_t rope_bytes =
        std::int64_t{spec_.max_context} * spec_.attention.head_dim * sizeof(float);
    const std::int64_t used = free_bytes_at_start_ - free;
    const std::int64_t bytes = std::min(share - used, free - kDriverReserveBytes) - rope_bytes;
    if (bytes < page_bytes()) {
      fail(
          "no GPU memory is left for the KV cache: the model takes {}, --gpu-memory-utilization {} allows "
          "{}, and {} of {} is free",
          size_text(used), spec_.gpu_memory_utilization, size_text(share), size_text(free), size_text(total));
    }
    return bytes;
  }

  void allocate_cache(int pages, std::span<const float> rope) override {
    uploader_.reset();
    rope_ = upload_floats(rope, "the RoPE table (see --max-model-len)", stream());
    alibi_slopes_ = upload_floats(spec_.alibi_slopes, "the ALiBi slopes", stream());
    cache_ = allocate_device(pages * page_bytes(), "the KV cache (see --kv-cache-memory-bytes)");
    cache_pages_ = pages;
    for (int layer = 0; layer < spec_.layers; ++layer) {
      std::byte* const last_page = layer_cache(layer) + (pages - 1) * layer_page_bytes();
      check(cudaMemsetAsync(last_page, 0, layer_page_bytes(), stream()), "clear the last page");
    }
    if (const std::int64_t free = memory_info().free_bytes; free < kLeastFreeBytes) {
      fail(
          "out of GPU memory: the KV cache of {} leaves {} free, and the driver needs {} (see "
          "--kv-cache-memory-bytes)",
          size_text(pages * page_bytes()), size_text(free), size_text(kLeastFreeBytes));
    }
    if (peers_) return;
    tune_steps(*this, {.pages = pages,
                       .positions = static_cast<int>(rope.size()) / spec_.attention.head_dim,
                       .can_overlap = can_overlap(),
                       .kernels = gemm_choices(),
                       .set_style = std::bind_front(&CudaBackend::set_style, this)});
  }

  bool can_overlap() const override { return fast_.overlap; }
  std::string gemm_choices() const override { return gemms_->choices(); }

  void set_style(int graph_rows, const StepStyle& style) override {
    if (graph_rows == kNoGraph) {
      eager_style_ = style;
      return;
    }
    StepGraphs& graphs = graphs_[graph_rows] = {};
    graphs.layers = make_ready(record_step(graph_rows, style, false), stream());
    if (style.samples_in_graph && !peers_ && graph_rows <= logit_rows(spec_)) {
      graphs.with_sampling = make_ready(record_step(graph_rows, style, true), stream());
    }
    graphs.style = style;
    check(cudaStreamSynchronize(stream()), "upload a graph");
  }

  void start_step(const Batch& batch) override {
    batch_ = &batch;
    const auto bucket =
        inputs_.can_pad(batch) ? graphs_.lower_bound(static_cast<int>(batch.tokens.size())) : graphs_.end();
    const bool has_graph = bucket != graphs_.end();
    inputs_.pack(batch, has_graph ? bucket->first : 0);
    inputs_.send();
    style_ = has_graph ? bucket->second.style : eager_style_;
    // Masks are made while the layers run, and so come too late for a graph.
    is_sampled_ =
        has_graph && bucket->second.with_sampling && batch.mask_count == 0 && inputs_.has_all_adjustments();
    if (!has_graph) return operations_();
    const ReadyGraph& graph = is_sampled_ ? bucket->second.with_sampling : bucket->second.layers;
    check(cudaGraphLaunch(graph.get(), stream()), "launch a step's graph");
    if (peers_) peers_->await_launches();
  }

  std::span<const SampleResult> finish_step() override {
    if (rank_ > 0) {
      await_step();
      return {};
    }
    check(cudaMemcpyAsync(host_results_.get(), device_results_.get(),
                          inputs_.result_entries() * sizeof(ResultEntry), cudaMemcpyDeviceToHost, stream()),
          "fetch a step's results");
    await_step();
    const auto results = std::span(results_).first(batch_->samples.size());
    unpack_results(batch_->samples, spec_.vocab_size, as<ResultEntry>(host_results_), results);
    return results;
  }

  void embed(const Weight& table, Buffer& residual) override {
    const auto tokens = inputs_.arrays().tokens;
    own(residual).rows = static_cast<int>(tokens.size());
    const DeviceWeight& weight = own(table);
    auto* const out = as<float>(own(residual).memory);
    check(weight.format == WeightFormat::kPlain
              ? cuda::embed(spec_.precision, weight.memory.get(), tokens, weight.columns, out, stream())
              : embed_quantized(weight.format, weight.memory.get(), tokens, weight.columns, out, stream()),
          "embed the tokens");
  }

  void reduce(Buffer& buffer) override {
    if (!peers_) return;
    const std::size_t floats = std::size_t{1} * own(buffer).rows * own(buffer).row_bytes / sizeof(float);
    peers_->sum({as<float>(own(buffer).memory), floats}, as<float>(scratch_), stream());
  }

  void add_rms_norm(Buffer& residual, const Buffer* update, const Weight& gain, float epsilon,
                    Buffer& normed) override {
    own(normed).rows = own(residual).rows;
    check(cuda::add_rms_norm(spec_.precision, as<float>(own(residual).memory),
                             update ? as<float>(own(*update).memory) : nullptr, as<float>(own(gain).memory),
                             epsilon, own(residual).rows, spec_.hidden_size, own(normed).memory.get(),
                             style_.one_pass_norm ? NormPasses::kOne : NormPasses::kTwo, queue()),
          "run RMSNorm");
  }

  void linear(const Buffer& in, const Weight& matrix, Buffer& out) override {
    multiply(own(in), own(matrix),
             own(out).type == ElementType::kFloat32 ? GemmOutput::kFloat32 : GemmOutput::kRounded, own(out));
  }

  void add_bias(Buffer& buffer, const Bias& bias) override {
    const auto floats = [](const auto& vector) { return vector ? as<float>(own(*vector).memory) : nullptr; };
    const BiasOperands operands{bias.columns,      floats(bias.values), floats(bias.centre),
                                floats(bias.gain), as<float>(rope_),    spec_.attention.head_dim};
    check(cuda::add_bias(own(buffer).type, own(buffer).memory.get(), own(buffer).rows, operands,
                         inputs_.arrays().places.data(), queue()),
          "add a bias");
  }

  void normalize_heads(Buffer& qkv, const Weight& gain, float epsilon) override {
    check(cuda::normalize_heads(spec_.precision, spec_.attention, as<float>(own(gain).memory), epsilon,
                                own(qkv).rows, own(qkv).memory.get(), queue()),
          "normalize the heads");
  }

  void gated_linear(const Buffer& in, const Weight& gate_and_up, Buffer& out) override {
    multiply(own(in), own(gate_and_up), GemmOutput::kGated, own(out));
  }

  void attend(int layer, Buffer& qkv, Buffer& out) override {
    own(out).rows = own(qkv).rows;
    // Steps are recorded before there is a cache too, and a driver may refuse to map a null one for TMA.
    const AttentionOperands operands{
        .shape = spec_.attention,
        .type = spec_.precision,
        .qkv = own(qkv).memory.get(),
        .cache = cache_ ? layer_cache(layer) : scratch_.get(),
        .out = own(out).memory.get(),
        .rope = as<float>(rope_),
        .partials = as<float>(scratch_),
        .recipe = fast_.wgmma_attention ? AttentionRecipe::kWgmma : AttentionRecipe::kMma,
        .int8_cache = spec_.int8_cache,
        .window = spec_.window(layer),
        .alibi_slopes = as<float>(alibi_slopes_)};
    check(cuda::attend(operands, inputs_.attention(operands.window), queue()), "run attention");
  }

  void keep_output_rows(Buffer& any_buffer) override {
    DeviceBuffer& buffer = own(any_buffer);
    const auto kept = inputs_.arrays().output_rows;
    if (std::ssize(kept) == buffer.rows) return;  // They ascend, so each is in its place.
    buffer.rows = static_cast<int>(kept.size());
    check(gather_rows(buffer.memory.get(), kept, buffer.row_bytes, scratch_.get(), stream()), "gather rows");
    check(cudaMemcpyAsync(buffer.memory.get(), scratch_.get(), kept.size() * buffer.row_bytes,
                          cudaMemcpyDeviceToDevice, stream()),
          "gather rows");
  }

  void sample() override {
    if (is_sampled_) return;
    const int samples = static_cast<int>(batch_->samples.size());
    for (int first = 0, rows = 0; first < samples; first += rows) {
      if (peers_ && first > 0) await_step();  // The next two may wait too, but heed no other rank's failure.
      rows = inputs_.prepare_samples(first, std::min(logit_rows(spec_), samples - first));
      sample_rows(first, rows, rank_ == 0 ? masks_.send(*batch_, first, rows) : 0);
    }
  }

  cudaStream_t stream() const override { return stream_.get(); }

 private:
  Queue queue() const { return {stream(), style_.overlaps}; }

  void await_step() {
    if (peers_) return peers_->await_stream(stream());
    check(cudaStreamSynchronize(stream()), "run a step");
  }

  GemmOperands gemm_of(const void* in, int rows, const DeviceWeight& weight, GemmOutput output,
                       void* out) const {
    return {.type = spec_.precision,
            .format = weight.format,
            .output = output,
            .rows = rows,
            .outputs = weight.rows,
            .inputs = weight.columns,
            .in = in,
            .weight = weight.memory.get(),
            .out = out,
            .prefetch_bytes = style_.prefetches ? kPrefetchBytes : 0};
  }

  void multiply(const DeviceBuffer& in, const DeviceWeight& weight, GemmOutput output, DeviceBuffer& out) {
    out.rows = in.rows;
    if (listed_gemms_)
      return listed_gemms_->push_back(gemm_of(nullptr, spec_.max_step_rows, weight, output, nullptr));
    gemms_->multiply(gemm_of(in.memory.get(), in.rows, weight, output, out.memory.get()), spec_.max_step_rows,
                     queue());
  }

  void sample_rows(int first, int rows, int first_mask) {
    const StepInputs::Arrays& step = inputs_.arrays();
    auto* const logits = as<float>(scratch_);
    float* const spare = logits + logit_floats(spec_);
    const std::byte* const in = normed_->memory.get() + std::int64_t{first} * normed_->row_bytes;
    gemms_->multiply(gemm_of(in, rows, *head_, GemmOutput::kFloat32, peers_ ? spare : logits),
                     std::min(logit_rows(spec_), spec_.max_step_rows - first), queue());
    if (peers_) peers_->gather_logits(spare, rows, spec_.vocab_size, logits, stream());
    if (rank_ > 0) return;
    const SamplingOperands operands{.rows = step.samples.subspan(first, rows),
                                    .logits = logits,
                                    .adjusted = spare,
                                    .vocab_size = spec_.vocab_size,
                                    .adjustments = step.adjustments,
                                    .first_adjustment = step.first_adjustment,
                                    .masks = masks_.on_device(),
                                    .first_mask = first_mask,
                                    .first_entries = step.first_entries.data() + first,
                                    .results = as<ResultEntry>(device_results_)};
    check(cuda::sample(operands, queue()), "sample");
  }

  void pack_padding(int rows) {
    static const Batch no_rows;
    inputs_.pack(no_rows, rows);
  }

  // From a step of no rows, which launches nothing.
  std::vector<GemmOperands> list_gemms() {
    std::vector<GemmOperands> gemms;
    pack_padding(0);
    listed_gemms_ = &gemms;
    operations_();
    listed_gemms_ = nullptr;
    gemms.push_back(gemm_of(nullptr, logit_rows(spec_), *head_, GemmOutput::kFloat32, nullptr));
    return gemms;
  }

  // A decode step of `rows` rows. It is recorded with only padding, whose launches are those of any other.
  Graph record_step(int rows, const StepStyle& style, bool with_sampling) {
    pack_padding(rows);
    style_ = style;
    return record_graph(stream(), [&] {
      operations_();
      if (with_sampling) sample_rows(0, rows, 0);
    });
  }

  // Nothing recorded here can run, as there is no cache yet. It makes the driver and cuBLAS take the memory
  // that graphs and kernels need, before the cache is sized from what is left.
  void reserve_graphs() {
    const std::vector<int> buckets = graph_buckets(spec_);
    if (buckets.empty()) return;
    for (int rows = spec_.max_step_rows; rows > buckets.back(); rows /= 2) record_step(rows, {}, false);
    for (const int rows : buckets) set_style(rows, {.samples_in_graph = spec_.kernel_tuning_seconds > 0});
  }

  std::int64_t layer_page_bytes() const { return cuda::page_bytes(spec_.attention, spec_.int8_cache); }
  std::byte* layer_cache(int layer) const { return cache_.get() + layer * layer_page_bytes() * cache_pages_; }

  BackendSpec spec_;
  int rank_;
  DeviceInfo device_;
  std::int64_t free_bytes_at_start_;
  Stream stream_;
  FastPaths fast_;
  std::unique_ptr<WeightUploader> uploader_;  // Until the cache is allocated.
  StepInputs inputs_;
  StepMasks masks_;
  DeviceMemory scratch_;
  std::unique_ptr<Gemms> gemms_;
  DeviceMemory device_results_;
  PinnedMemory host_results_;
  std::vector<SampleResult> results_;
  DeviceMemory rope_;
  DeviceMemory alibi_slopes_;
  DeviceMemory cache_;  // [layer][page], each as in kernels/cuda/attention.h.
  int cache_pages_ = 0;
  std::function<void()> operations_;
  const DeviceBuffer* normed_ = nullptr;
  const DeviceWeight* head_ = nullptr;
  // Null on one GPU. It stands here to be destroyed after the graphs, and before any memory.
  std::unique_ptr<Peers> peers_;
  std::map<int, StepGraphs> graphs_;  // By rows.
  StepStyle eager_style_;

  // Of the step that is being launched, recorded or listed.
  const Batch* batch_ = nullptr;
  StepStyle style_;
  bool is_sampled_ = false;
  std::vector<GemmOperands>* listed_gemms_ = nullptr;
};

}  // namespace

std::unique_ptr<GpuBackend> make_gpu_backend(const BackendSpec& spec, std::unique_ptr<Peers> peers) {
  return std::make_unique<CudaBackend>(spec, std::move(peers));
}

}  // namespace quire::cuda

quire::Backend* quire_new_cuda_backend(const quire::BackendSpec& spec) {
  using namespace quire::cuda;
  return spec.ranks > 1 ? make_parallel_backend(spec).release() : make_gpu_backend(spec).release();
}

void quire_measure_gpus(int ranks, quire::GpuMemory& least) {
  using namespace quire::cuda;
  least = {INT64_MAX, INT64_MAX, count_devices()};
  if (ranks > 1) {
    if (ranks > least.visible_gpus) {
      quire::fail("--tensor-parallel-size is {}, but CUDA shows only {} GPU(s): see CUDA_VISIBLE_DEVICES",
                  ranks, least.visible_gpus);
    }
    nccl();
  }
  for (int rank = ranks - 1; rank >= 0; --rank) {  // The first GPU stays this thread's.
    open_device(rank);
    const auto [free, total] = memory_info();
    least.free_bytes = std::min(least.free_bytes, free);
    least.total_bytes = std::min(least.total_bytes, total);
  }
}
