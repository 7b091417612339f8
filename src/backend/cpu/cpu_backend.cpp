#include "backend/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "backend/cpu/arena.h"
#include "base/machine.h"
#include "kernels/bias.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/sampling.h"
#include "kernels/cpu/thread_pool.h"

namespace quire {
namespace {

// Enough rows that the head's product is bound by arithmetic, in 25 MB for a vocabulary of 128k.
constexpr int kLogitRows = 48;

// Handing fewer rows of a norm to another thread takes longer than computing them.
constexpr int kRowsPerTask = 8;

// The cache fills up with old prefixes, so by default it stays modest even where memory is plentiful.
constexpr std::int64_t kUsualCacheBytes = std::int64_t{4} << 30;

struct CpuMatrix : Weight {
  cpu::PackedMatrix packed;
  const cpu::PackedMatrix* next = nullptr;  // The one loaded after it, which a step also takes after it.
};

struct CpuVector : Weight {
  float* values = nullptr;
};

struct CpuBuffer : Buffer {
  cpu::Rows rows;
};

const cpu::PackedMatrix& packed(const Weight& weight) { return static_cast<const CpuMatrix&>(weight).packed; }
const float* values_of(const Weight* vector) {
  return vector ? static_cast<const CpuVector*>(vector)->values : nullptr;
}
const cpu::Rows& rows_of(const Buffer& buffer) { return static_cast<const CpuBuffer&>(buffer).rows; }

const cpu::Rows& resize(Buffer& buffer, int count) {
  static_cast<CpuBuffer&>(buffer).rows.count = count;
  return rows_of(buffer);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const BackendSpec& spec, const CpuBackend* sibling, std::chrono::nanoseconds* sampling_time)
      : spec_(spec),
        sampling_time_(sampling_time),
        shared_pool_(sibling ? sibling->shared_pool_ : std::make_shared<ThreadPool>(spec.threads)),
        logits_(allocate_rows(kLogitRows, spec.vocab_size)),
        results_(spec.max_step_rows) {
    for (int thread = 0; thread < spec.threads; ++thread) sample_scratch_.emplace_back(spec.vocab_size);
    for (int layer = 0; layer < spec.layers; ++layer)
      attention_plans_[spec.window(layer)].window = spec.window(layer);
    const int widest = std::max({spec.hidden_size, spec.mlp_size, spec.attention.out_columns()});
    rounded_ = arena_.allocate<std::byte>(cpu::rounded_bytes(spec.max_step_rows, widest));
  }

  const BackendSpec& spec() const override { return spec_; }

  std::string description() const override { return fmt::format("CPU ({})", cpu::instruction_set()); }

  std::unique_ptr<Weight> load_matrix(std::span<const Tensor> parts, WeightFormat format, Cut) override {
    return pack(parts, format, false);
  }

  std::unique_ptr<Weight> load_gated_matrix(const Tensor& gate, const Tensor& up,
                                            WeightFormat format) override {
    return pack(std::array{gate, up}, format, true);
  }

  std::unique_ptr<Weight> load_vector(const Tensor& vector, Cut) override {
    auto weight = std::make_unique<CpuVector>();
    weight->values = allocate_rows(1, vector.columns).data;
    for (int i = 0; i < vector.columns; ++i)
      weight->values[i] = load_element(vector.type, vector.data.get(), i);
    return weight;
  }

  std::unique_ptr<Buffer> allocate(BufferRole role) override {
    auto buffer = std::make_unique<CpuBuffer>();
    buffer->rows = allocate_rows(spec_.max_step_rows, spec_.columns(role));
    return buffer;
  }

  std::int64_t page_bytes() const override { return spec_.layers * layer_page_bytes(); }

  std::int64_t default_cache_bytes() const override {
    const std::int64_t one_context = ceil_div(spec_.max_context, spec_.attention.page_tokens) * page_bytes();
    return std::min(std::max(kUsualCacheBytes, one_context), available_memory_bytes() / 2);
  }

  void allocate_cache(int pages, std::span<const float> rope) override {
    layer_cache_bytes_ = pages * layer_page_bytes();
    cache_ = arena_.allocate<std::byte>(spec_.layers * layer_cache_bytes_);
    rope_.assign(rope.begin(), rope.end());
  }

  void define_step(std::function<void()> operations, const Buffer& normed, const Weight& head) override {
    operations_ = std::move(operations);
    normed_ = &normed;
    head_ = &head;
  }

  void start_step(const Batch& batch) override {
    batch_ = &batch;
    for (auto& [window, plan] : attention_plans_)
      plan.prepare(spec_.attention, batch.slices, pool_.threads());
    operations_();
  }

  std::span<const SampleResult> finish_step() override {
    return std::span(results_).first(batch_->samples.size());
  }

  void embed(const Weight& table, Buffer& residual) override {
    const cpu::Rows& out = resize(residual, static_cast<int>(batch_->tokens.size()));
    for_each_row(out.count, [&](int row) {
      cpu::unpack_output(packed(table), batch_->tokens[row], out[row]);
      std::fill(out[row] + spec_.hidden_size, out[row + 1], 0.0f);  // A broken row leaves NaN there.
    });
  }

  void add_rms_norm(Buffer& residual, const Buffer* update, const Weight& gain, float epsilon,
                    Buffer& normed) override {
    const cpu::Rows& in = rows_of(residual);
    const cpu::Rows& out = resize(normed, in.count);
    for_each_row(in.count, [&](int row) {
      cpu::add_rms_norm(in[row], update ? rows_of(*update)[row] : nullptr, values_of(&gain),
                        spec_.hidden_size, epsilon, out[row]);
    });
  }

  void linear(const Buffer& in, const Weight& matrix, Buffer& out) override {
    multiply(rows_of(in), matrix, resize(out, rows_of(in).count));
  }

  void add_bias(Buffer& buffer, const Bias& bias) override {
    const BiasOperands operands{
        bias.columns, values_of(bias.values.get()), values_of(bias.centre.get()), values_of(bias.gain.get()),
        rope_.data(), spec_.attention.head_dim};
    const cpu::Rows& rows = rows_of(buffer);
    for_each_row(rows.count, [&](int row) {
      const auto slice = std::ranges::upper_bound(batch_->slices, row, {}, &SequenceSlice::first_row) - 1;
      const int position = slice->first_position + row - slice->first_row;
      for (int i = 0; i < bias.columns; ++i) rows[row][i] = biased(rows[row][i], operands, i, position);
    });
  }

  void normalize_heads(Buffer& qkv, const Weight& gain, float epsilon) override {
    const cpu::Rows& rows = rows_of(qkv);
    for_each_row(rows.count, [&](int row) {
      cpu::normalize_heads(spec_.attention, values_of(&gain), epsilon, rows[row]);
    });
  }

  // The packing says that it is gated.
  void gated_linear(const Buffer& in, const Weight& gate_and_up, Buffer& out) override {
    linear(in, gate_and_up, out);
  }

  void attend(int layer, Buffer& qkv, Buffer& out) override {
    const cpu::Attention attention{
        .shape = spec_.attention,
        .cache_type = spec_.precision,
        .int8_cache = spec_.int8_cache,
        .cache = cache_ + layer * layer_cache_bytes_,
        .page_ids = batch_->page_ids.data(),
        .rope = rope_.data(),
        .qkv = rows_of(qkv),
        .out = resize(out, rows_of(qkv).count),
        .alibi_slopes = spec_.alibi_slopes.empty() ? nullptr : spec_.alibi_slopes.data()};
    cpu::AttentionPlan& plan = attention_plans_.at(spec_.window(layer));
    const auto run = [&](const std::vector<cpu::AttentionTask>& tasks, const auto& kernel) {
      pool_.for_each(static_cast<int>(tasks.size()), [&](int task, int) { kernel(attention, plan, task); });
    };
    run(plan.appends, cpu::append_keys);
    run(plan.tasks, cpu::attend);
  }

  void keep_output_rows(Buffer& buffer) override {
    const cpu::Rows& rows = resize(buffer, static_cast<int>(batch_->output_rows.size()));
    for (int row = 0; row < rows.count; ++row) {
      std::memmove(rows[row], rows[batch_->output_rows[row]], rows.stride * sizeof(float));
    }
  }

  void sample() override {
    const cpu::Rows& in = rows_of(*normed_);
    for (int first = 0; first < in.count; first += kLogitRows) {
      const int count = std::min(kLogitRows, in.count - first);
      multiply(in.slice(first, count), *head_, logits_);
      const auto start = std::chrono::steady_clock::now();
      pool_.for_each(count, [&](int row, int thread) {
        results_[first + row] =
            cpu::sample(std::span(logits_[row], spec_.vocab_size), batch_->samples[first + row],
                        batch_->adjustments, batch_->masks, sample_scratch_[thread]);
      });
      if (sampling_time_) *sampling_time_ += std::chrono::steady_clock::now() - start;
    }
  }

 private:
  std::int64_t layer_page_bytes() const {
    return cpu::layer_page_bytes(spec_.attention, spec_.precision, spec_.int8_cache);
  }

  cpu::Rows allocate_rows(int count, int columns) {
    const int stride = cpu::row_stride(columns);
    return {arena_.allocate<float>(std::size_t{1} * count * stride), count, stride};
  }

  std::unique_ptr<Weight> pack(std::span<const Tensor> tensors, WeightFormat format, bool gated) {
    auto weight = std::make_unique<CpuMatrix>();
    cpu::PackedMatrix& matrix = weight->packed;
    matrix = {.type = tensors[0].type, .format = format, .inputs = tensors[0].columns, .gated = gated};
    std::vector<cpu::MatrixPart> parts;
    for (const Tensor& tensor : tensors) {
      parts.push_back({tensor.data.get(), tensor.rows});
      matrix.outputs = gated ? tensor.rows : matrix.outputs + tensor.rows;
    }
    matrix.data = arena_.allocate<std::byte>(matrix.bytes());
    pool_.for_each(matrix.strips(), [&](int strip, int) { cpu::pack_strip(matrix, parts, strip); });
    if (last_loaded_) last_loaded_->next = &matrix;
    last_loaded_ = weight.get();
    return weight;
  }

  template <typename Body>
  void for_each_row(int rows, const Body& body) {
    pool_.for_each(ceil_div(rows, kRowsPerTask), [&](int task, int) {
      for (int row = task * kRowsPerTask; row < std::min(rows, (task + 1) * kRowsPerTask); ++row) body(row);
    });
  }

  void multiply(const cpu::Rows& in, const Weight& matrix, const cpu::Rows& out) {
    const cpu::Product product{
        .in = in,
        .matrix = packed(matrix),
        .out = out,
        .bfloat16_dot = spec_.precision == ElementType::kBFloat16 && cpu::has_bfloat16_dot(),
        .rounded = rounded_,
        .threads = pool_.threads(),
        .next_matrix = static_cast<const CpuMatrix&>(matrix).next};
    if (product.rounds_inputs())
      for_each_row(product.in.count, [&](int row) { cpu::round_row(product, row); });
    pool_.for_each(cpu::count_tasks(product), [&](int task, int) { cpu::run_task(product, task); });
  }

  const BackendSpec spec_;
  std::chrono::nanoseconds* sampling_time_;
  Arena arena_;
  std::shared_ptr<ThreadPool> shared_pool_;
  ThreadPool& pool_ = *shared_pool_;

  CpuMatrix* last_loaded_ = nullptr;
  std::byte* cache_ = nullptr;  // [layer][page], each as in kernels/cpu/attention.h.
  std::int64_t layer_cache_bytes_ = 0;
  std::vector<float> rope_;

  std::function<void()> operations_;
  const Buffer* normed_ = nullptr;
  const Weight* head_ = nullptr;
  const Batch* batch_ = nullptr;
  std::map<int, cpu::AttentionPlan> attention_plans_;  // By window.
  std::byte* rounded_ = nullptr;                       // Scratch for a product.
  cpu::Rows logits_;
  std::vector<cpu::SampleScratch> sample_scratch_;  // One for each thread.
  std::vector<SampleResult> results_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const BackendSpec& spec, const Backend* sibling,
                                          std::chrono::nanoseconds* sampling_time) {
  if (const auto* wrapper = dynamic_cast<const CpuBackendWrapper*>(sibling)) sibling = &wrapper->inner();
  return std::make_unique<CpuBackend>(spec, static_cast<const CpuBackend*>(sibling), sampling_time);
}

}  // namespace quire
