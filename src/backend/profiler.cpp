#include "backend/profiler.h"

#include <bitset>
#include <utility>

#include "backend/folds.h"

namespace quire {
namespace {

using Clock = std::chrono::steady_clock;

thread_local Profiler* waiting_profiler = nullptr;

// The least work of a batch's ops, which are visited in order.
class WorkCounter {
 public:
  struct Line {
    Kernel kernel = Kernel::kRestOfStep;
    Cost cost;
  };

  WorkCounter(const Program& program, const Batch& batch, bool on_cuda)
      : program_(&program), batch_(&batch), on_cuda_(on_cuda), rows_(batch.tokens.size()) {}

  Line operator()(const op::Embed& /*op*/) const { return {}; }
  Line operator()(const op::EmbedPositions& /*op*/) const { return {}; }
  Line operator()(const op::Add& /*op*/) const { return {}; }
  Line operator()(const op::Gate& /*op*/) const { return {}; }
  Line operator()(const op::ScaleQueries& /*op*/) const { return {}; }
  Line operator()(const op::Bias& /*op*/) const { return {}; }
  Line operator()(const op::AllReduce& /*op*/) const { return {}; }
  Line operator()(const op::Norm& /*op*/) const { return {Kernel::kNorms}; }
  Line operator()(const op::LayerNorm& /*op*/) const { return {Kernel::kNorms}; }
  Line operator()(const op::HeadNorm& /*op*/) const { return {Kernel::kNorms}; }

  Line operator()(const op::KeepOutputRows& /*op*/) {
    rows_ = batch_->output_rows.size();
    return {};
  }

  Line operator()(const op::Pool& /*op*/) {
    rows_ = batch_->output_rows.size();
    return {};
  }

  Line operator()(const op::EncoderAttention& op) const {
    double pairs = 0;
    for (const SequenceSlice& slice : batch_->slices) pairs += 1.0 * slice.tokens * slice.tokens;
    return {Kernel::kAttention, {.float_operations = 4 * pairs * op.shape.columns()}};
  }

  Line operator()(const op::Linear& op) const {
    constexpr std::array kByRole{Kernel::kQkvGemm, Kernel::kOutputGemm, Kernel::kGateUpGemm,
                                 Kernel::kDownGemm, Kernel::kOtherGemms};
    return {kByRole[static_cast<int>(op.role)], gemm(op.matrix)};
  }

  // As if each adapter filled its slot.
  Line operator()(const op::Lora& op) const {
    const ActiveMatrix a{&program_->weights[op.a]};
    const ActiveMatrix b{&program_->weights[op.b]};
    std::bitset<kMaxLoraSlots> slots;
    double rows = 0;
    for (std::size_t index = 0; index < batch_->adapters.size(); ++index) {
      const SequenceSlice& slice = batch_->slices[index];
      const auto is_own = [&](int row) { return Range{slice.first_row, slice.tokens}.contains(row); };
      const auto own = op.on_output_rows ? std::ranges::count_if(batch_->output_rows, is_own) : slice.tokens;
      if (batch_->adapters[index] == kNoAdapter || own == 0) continue;
      slots.set(batch_->adapters[index]);
      rows += own;
    }
    return {Kernel::kOtherGemms,
            {.bytes = 1.0 * slots.count() * (a.bytes() + b.bytes()),
             .float_operations = 2 * rows * (a.elements() + b.elements())}};
  }

  // Their bytes are the backend's to count.
  Line operator()(const op::Experts& op) const {
    Cost cost;
    for (const ActiveMatrix& matrix : active_matrices(*program_, op)) cost += operations(matrix);
    return {Kernel::kExperts, cost};
  }

  // Each row multiplies by the key and the value of every position that it sees. KV that several layers read
  // counts once, with the layer that owns it.
  Line operator()(const op::Attention& op) const {
    double positions = 0;
    double pairs = 0;
    for (const SequenceSlice& slice : batch_->slices) {
      positions += slice.context() - first_visible_key(slice.first_position, op.window);
      for (int position = slice.first_position; position < slice.context(); ++position) {
        pairs += position + 1 - first_visible_key(position, op.window);
      }
    }
    const int size = op.shape.head_dim;
    const int head_bytes =
        is_coded(program_->cache.format) ? size + int{sizeof(float)} : size * bytes_of(program_->dtype);
    return {Kernel::kAttention,
            {.bytes = op.shape.reuses_kv ? 0 : positions * 2 * op.shape.kv_heads * head_bytes,
             .float_operations = 4 * pairs * op.shape.out_columns()}};
  }

  // A slice reads its state once and writes it for each save. For each token, replayed ones too, an element
  // of S decays and takes part in three multiply-adds.
  Line operator()(const op::GatedDelta& op) const {
    double transfers = 0;
    double tokens = 0;
    for (std::size_t index = 0; index < batch_->states.size(); ++index) {
      const auto& [from, saves] = batch_->states[index];
      const auto has_slot = [](StatePlace place) { return place.slot != StatePlace::kNoSlot; };
      transfers += has_slot(from) + std::ranges::count_if(saves, has_slot);
      tokens += batch_->slices[index].context() - from.position;
    }
    const double elements = op.shape.key_dim * op.shape.out_columns();
    return {Kernel::kGatedDelta,
            {.bytes = transfers * elements * sizeof(float), .float_operations = 7 * tokens * elements}};
  }

  Cost gemm(WeightId matrix) const {
    const ActiveMatrix whole{&program_->weights[matrix]};
    Cost cost = operations(whole);
    if (rows_ > 0) cost.bytes = static_cast<double>(whole.bytes());
    return cost;
  }

 private:
  // A GPU widens quantized weights for its float tensor cores.
  Cost operations(const ActiveMatrix& matrix) const {
    Cost cost;
    const std::optional<Scheme>& scheme = matrix.weight->scheme;
    const bool in_floats =
        on_cuda_ || !scheme || !program_->rounds_activations || scheme->encoding.code == Code::kE4M3;
    (in_floats ? cost.float_operations : cost.int8_operations) = 2.0 * rows_ * matrix.elements();
    return cost;
  }

  const Program* program_;
  const Batch* batch_;
  bool on_cuda_;
  std::size_t rows_;  // Of the activations, at this point of the step.
};

}  // namespace

class Profiler::TimedBackend final : public Backend {
 public:
  TimedBackend(Profiler& profiler, Program program, BackendOptions options, bool on_cuda,
               const MakeBackend& make)
      : profiler_(&profiler), program_(std::move(program)), on_cuda_(on_cuda) {
    options.times = &times_;
    inner_ = make(options);
  }

  std::string description() const override { return inner_->description(); }
  void write(WeightId weight, int expert, std::span<const Tensor> whole) override {
    inner_->write(weight, expert, whole);
  }
  void prepare() override { inner_->prepare(); }
  MemoryUse memory() const override { return inner_->memory(); }
  void allocate_cache(const CacheSize& size) override { inner_->allocate_cache(size); }
  void reside(const Residence& residence) override { inner_->reside(residence); }
  void finish(const Sampling& sampling) override { inner_->finish(sampling); }
  std::span<const float> pooled() const override { return inner_->pooled(); }

  void forward(const Batch& batch) override {
    start_ = Clock::now();
    batch_ = batch;
    times_ = {.ops = std::vector<std::chrono::nanoseconds>(program_.ops.size())};
    inner_->forward(batch);
  }

  std::span<const SampleResult> wait() override {
    const std::span<const SampleResult> results = inner_->wait();
    const Clock::time_point end = Clock::now();
    const bool decodes = batch_.output_rows.size() == batch_.tokens.size();
    const bool counts = decodes || profiler_->steps_ == Steps::kAll;
    if (!counts && profiler_->has_counted_) profiler_->profile_ = nullptr;
    if (counts && profiler_->profile_) add_step(*profiler_->profile_, end - start_);
    profiler_->last_step_end_ = Clock::now();
    return results;
  }

 private:
  void add_step(Profile& profile, std::chrono::nanoseconds untimed) {
    const auto add = [&](Kernel kernel, Cost cost, std::chrono::nanoseconds time) {
      cost.time = time;
      profile[kernel] += cost;
      untimed -= time;
    };
    WorkCounter counter(program_, batch_, on_cuda_);
    for (std::size_t index = 0; index < program_.ops.size(); ++index) {
      const auto [kernel, cost] = std::visit(counter, program_.ops[index]);
      add(kernel, cost, times_.ops[index]);
    }
    add(Kernel::kExperts, {.bytes = static_cast<double>(times_.expert_bytes)}, {});
    if (const LmHead* head = program_.lm_head())
      add(Kernel::kLmHead, counter.gemm(head->matrix), times_.lm_head);
    add(Kernel::kSampling, {}, times_.sampling);
    if (!on_cuda_) add(Kernel::kRestOfStep, {}, untimed);
    add(Kernel::kBetweenSteps, {}, start_ - profiler_->last_step_end_.value_or(start_));
    profile.steps += 1;
    profile.rows += std::ssize(batch_.tokens);
    profiler_->has_counted_ = true;
  }

  Profiler* profiler_;
  const Program program_;
  bool on_cuda_;
  StepTimes times_;
  std::unique_ptr<Backend> inner_;
  Batch batch_;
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

std::unique_ptr<Backend> Profiler::make_backend(const Program& program, const BackendOptions& options,
                                                bool on_cuda, const MakeBackend& make) {
  return std::make_unique<TimedBackend>(*this, program, options, on_cuda, make);
}

void Profiler::record(Profile& profile, Steps steps) {
  profile_ = &profile;
  steps_ = steps;
  has_counted_ = false;
  last_step_end_.reset();
}

}  // namespace quire
