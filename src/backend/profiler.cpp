#include "backend/profiler.h"

#include <unordered_map>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda_loader.h"
#include "backend/lap_clock.h"

namespace quire {
namespace {

using Clock = std::chrono::steady_clock;

thread_local Profiler* waiting_profiler = nullptr;

// The CPU backend has done an operation when the call returns.
class HostClock final : public LapClock {
 public:
  void run(const std::function<void()>& operations) override {
    lap_start_ = Clock::now();
    operations();
  }

  void end_lap() override {
    const Clock::time_point now = Clock::now();
    laps_.emplace_back(now - std::exchange(lap_start_, now));
  }

  std::vector<std::chrono::nanoseconds> take_laps() override { return std::exchange(laps_, {}); }

 private:
  Clock::time_point lap_start_;
  std::vector<std::chrono::nanoseconds> laps_;
};

// So that every step calls its operations, which a backend's own graphs would replay unseen.
BackendSpec without_graphs(BackendSpec spec) {
  spec.enforce_eager = true;
  return spec;
}

}  // namespace

class Profiler::TimedBackend final : public CpuBackendWrapper {
 public:
  TimedBackend(Profiler& profiler, const BackendSpec& spec, bool on_cuda)
      : profiler_(&profiler),
        on_cuda_(on_cuda),
        inner_(on_cuda ? make_cuda_backend(without_graphs(spec))
                       : make_cpu_backend(spec, nullptr, &step_[Kernel::kSampling].time)),
        clock_(on_cuda ? make_event_clock(*inner_) : std::make_unique<HostClock>()) {}

  const Backend& inner() const override { return *inner_; }
  const BackendSpec& spec() const override { return inner_->spec(); }
  std::string description() const override { return inner_->description(); }

  std::unique_ptr<Weight> load_matrix(std::span<const Tensor> parts, WeightFormat format, Cut cut) override {
    auto matrix = inner_->load_matrix(parts, format, cut);
    row_costs_[matrix.get()] = cost_of(parts, format);
    return matrix;
  }

  std::unique_ptr<Weight> load_gated_matrix(const Tensor& gate, const Tensor& up,
                                            WeightFormat format) override {
    auto matrix = inner_->load_gated_matrix(gate, up, format);
    row_costs_[matrix.get()] = cost_of(std::array{gate, up}, format);
    return matrix;
  }

  std::unique_ptr<Weight> load_vector(const Tensor& vector, Cut cut) override {
    return inner_->load_vector(vector, cut);
  }

  std::unique_ptr<Buffer> allocate(BufferRole role) override {
    auto buffer = inner_->allocate(role);
    roles_[buffer.get()] = role;
    return buffer;
  }

  void define_step(std::function<void()> operations, const Buffer& normed, const Weight& head) override {
    head_ = &head;
    inner_->define_step(
        [this, operations = std::move(operations)] { batch_ ? clock_->run(operations) : operations(); },
        normed, head);
  }

  std::int64_t page_bytes() const override { return inner_->page_bytes(); }
  std::int64_t default_cache_bytes() const override { return inner_->default_cache_bytes(); }
  void allocate_cache(int pages, std::span<const float> rope) override {
    inner_->allocate_cache(pages, rope);
  }

  void start_step(const Batch& batch) override {
    start_ = Clock::now();
    batch_ = &batch;
    rows_ = batch.tokens.size();
    step_ = {};
    step_[Kernel::kAttention] = attention_cost(batch);
    inner_->start_step(batch);
  }

  std::span<const SampleResult> finish_step() override {
    const std::span<const SampleResult> results = inner_->finish_step();
    const Clock::time_point end = Clock::now();
    read_clock();
    if (!on_cuda_) step_[Kernel::kRestOfStep].time += end - start_ - step_time();
    const bool decodes = batch_->output_rows.size() == batch_->tokens.size();
    const bool counts = decodes || profiler_->steps_ == Steps::kAll;
    if (!counts && profiler_->has_counted_) profiler_->profile_ = nullptr;
    if (counts && profiler_->profile_) report_step();
    batch_ = nullptr;
    profiler_->last_step_end_ = Clock::now();
    return results;
  }

  void embed(const Weight& table, Buffer& residual) override {
    timed(Kernel::kRestOfStep, [&] { inner_->embed(table, residual); });
  }

  void add_rms_norm(Buffer& residual, const Buffer* update, const Weight& gain, float epsilon,
                    Buffer& normed) override {
    timed(Kernel::kNorms, [&] { inner_->add_rms_norm(residual, update, gain, epsilon, normed); });
  }

  void linear(const Buffer& in, const Weight& matrix, Buffer& out) override {
    timed_gemm(gemm_of(roles_.at(&in)), matrix, [&] { inner_->linear(in, matrix, out); });
  }

  void add_bias(Buffer& buffer, const Bias& bias) override {
    timed(Kernel::kRestOfStep, [&] { inner_->add_bias(buffer, bias); });
  }

  void normalize_heads(Buffer& qkv, const Weight& gain, float epsilon) override {
    timed(Kernel::kNorms, [&] { inner_->normalize_heads(qkv, gain, epsilon); });
  }

  void gated_linear(const Buffer& in, const Weight& gate_and_up, Buffer& out) override {
    timed_gemm(Kernel::kGateUpGemm, gate_and_up, [&] { inner_->gated_linear(in, gate_and_up, out); });
  }

  void attend(int layer, Buffer& qkv, Buffer& out) override {
    timed(Kernel::kAttention, [&] { inner_->attend(layer, qkv, out); });
  }

  void keep_output_rows(Buffer& buffer) override {
    if (batch_) rows_ = batch_->output_rows.size();
    timed(Kernel::kRestOfStep, [&] { inner_->keep_output_rows(buffer); });
  }

  void sample() override {
    clock_->run([&] { timed_gemm(Kernel::kLmHead, *head_, [&] { inner_->sample(); }); });
    step_[Kernel::kLmHead].time -= step_[Kernel::kSampling].time;
  }

 private:
  static Kernel gemm_of(BufferRole input) {
    if (input == BufferRole::kNormed) return Kernel::kQkvGemm;
    return input == BufferRole::kAttended ? Kernel::kOutputGemm : Kernel::kDownGemm;
  }

  template <typename Operation>
  void timed(Kernel kernel, const Operation& operation) {
    operation();
    if (!batch_) return;
    clock_->end_lap();
    lap_kernels_.push_back(kernel);
  }

  template <typename Operation>
  void timed_gemm(Kernel kernel, const Weight& matrix, const Operation& operation) {
    timed(kernel, operation);
    const Cost& row = row_costs_.at(&matrix);
    step_[kernel] += {.bytes = rows_ > 0 ? row.bytes : 0,
                      .float_operations = rows_ * row.float_operations,
                      .int8_operations = rows_ * row.int8_operations};
  }

  // What it takes to multiply one row by these matrices. A GPU rounds plain ones to its dtype, and widens
  // quantized ones for its float tensor cores.
  Cost cost_of(std::span<const Tensor> parts, WeightFormat format) const {
    double weights = 0;
    for (const Tensor& part : parts) weights += static_cast<double>(part.rows) * part.columns;
    if (format == WeightFormat::kPlain) {
      const ElementType type = on_cuda_ ? spec().precision : parts[0].type;
      return {.bytes = weights * bytes_of(type), .float_operations = 2 * weights};
    }
    Cost cost{.bytes =
                  weights * bits_of(format) / 8 + weights / kGroupSize * bytes_of(ElementType::kBFloat16)};
    (on_cuda_ ? cost.float_operations : cost.int8_operations) = 2 * weights;
    return cost;
  }

  // Each row multiplies by the key and the value of every position that it sees.
  Cost attention_cost(const Batch& batch) const {
    double positions = 0;
    double pairs = 0;
    for (int layer = 0; layer < spec().layers; ++layer) {
      const int window = spec().window(layer);
      for (const SequenceSlice& slice : batch.slices) {
        positions += slice.context() - first_visible_key(slice.first_position, window);
        for (int position = slice.first_position; position < slice.context(); ++position) {
          pairs += position + 1 - first_visible_key(position, window);
        }
      }
    }
    return {.bytes = positions * page_bytes() / spec().layers / spec().attention.page_tokens,
            .float_operations = 4 * pairs * spec().attention.out_columns()};
  }

  void read_clock() {
    const std::vector<std::chrono::nanoseconds> laps = clock_->take_laps();
    for (std::size_t lap = 0; lap < laps.size(); ++lap) step_[lap_kernels_[lap]].time += laps[lap];
    lap_kernels_.clear();
  }

  std::chrono::nanoseconds step_time() const {
    std::chrono::nanoseconds time{};
    for (const Cost& cost : step_.costs) time += cost.time;
    return time;
  }

  void report_step() {
    step_[Kernel::kBetweenSteps].time = start_ - profiler_->last_step_end_.value_or(start_);

    Profile& profile = *profiler_->profile_;
    profiler_->has_counted_ = true;
    profile.steps += 1;
    profile.rows += std::ssize(batch_->tokens);
    for (std::size_t i = 0; i < profile.costs.size(); ++i) profile.costs[i] += step_.costs[i];
  }

  Profiler* profiler_;
  bool on_cuda_;
  Profile step_;
  const std::unique_ptr<Backend> inner_;
  const std::unique_ptr<LapClock> clock_;
  std::vector<Kernel> lap_kernels_;
  std::unordered_map<const Weight*, Cost> row_costs_;
  std::unordered_map<const Buffer*, BufferRole> roles_;
  const Weight* head_ = nullptr;

  const Batch* batch_ =
      nullptr;            // Null between steps, when a backend may call the operations to tune itself.
  std::size_t rows_ = 0;  // Of the activations, at this point of the step.
  Clock::time_point start_;
};

Cost& Cost::operator+=(const Cost& other) {
  time += other.time;
  bytes += other.bytes;
  float_operations += other.float_operations;
  int8_operations += other.int8_operations;
  return *this;
}

Profiler::Profiler() { waiting_profiler = this; }

Profiler::~Profiler() {
  if (waiting_profiler == this) waiting_profiler = nullptr;
}

Profiler* Profiler::claim() { return std::exchange(waiting_profiler, nullptr); }

std::unique_ptr<Backend> Profiler::make_backend(const BackendSpec& spec, bool on_cuda) {
  return std::make_unique<TimedBackend>(*this, spec, on_cuda);
}

void Profiler::record(Profile& profile, Steps steps) {
  profile_ = &profile;
  steps_ = steps;
  has_counted_ = false;
  last_step_end_.reset();
}

}  // namespace quire
