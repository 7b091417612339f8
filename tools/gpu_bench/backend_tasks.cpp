// Times the CUDA backend's operations one by one, on random data that earlier operations have made.
#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "backend/cuda/entry.h"
#include "backend/cuda/graph_timer.h"
#include "backend/cuda_loader.h"
#include "kernels/cuda/sizes.h"
#include "model/llama.h"
#include "tools/gpu_bench/tasks.h"

namespace quire::bench {
namespace {

constexpr ElementType kType = ElementType::kBFloat16;
constexpr int kPageTokens = 32;  // The engine's default.

Tensor random_matrix(const char* name, int rows, int columns) {
  return dummy_weights(kType)->matrix(name, rows, columns);
}

// A backend with what every step begins and ends with.
class Rig {
 public:
  Rig(const Setup& setup, ModelConfig model, int layers)
      : model_(std::move(model)),
        spec_(spec_for(setup, model_, layers)),
        backend_(make_cuda_backend(spec_)),
        timer_(static_cast<cuda::StreamBackend&>(*backend_).stream(), setup.rounds),
        vocabulary_(matrix("vocabulary", model_.vocab_size, model_.hidden_size,
                           vocabulary_format(format_of(setup.engine.quantization)))),
        gain_(backend_->load_vector(dummy_weights(kType)->vector("gain", model_.hidden_size), Cut::kNone)),
        residual_(backend_->allocate(BufferRole::kResidual)),
        normed_(backend_->allocate(BufferRole::kNormed)) {
    for (const Step& step : setup.steps) {
      page_ids_.resize(std::max<std::size_t>(page_ids_.size(), step.sequences * pages_of(step.context)));
    }
    std::iota(page_ids_.begin(), page_ids_.end(), 0);
    std::ranges::shuffle(page_ids_, random_);  // As in a cache that has been in use.
  }

  Backend& backend() const { return *backend_; }
  const cuda::GraphTimer& timer() const { return timer_; }
  const Buffer& normed() const { return *normed_; }

  std::unique_ptr<Weight> matrix(const char* name, int outputs, int inputs,
                                 WeightFormat format = WeightFormat::kPlain) const {
    return backend_->load_matrix(std::array{random_matrix(name, outputs, inputs)}, format, Cut::kNone);
  }

  // The backend tunes the GEMMs of `operations`, and may run them in steps of its own.
  void finish_loading(std::function<void()> operations) {
    operations_ = std::move(operations);
    backend_->define_step(
        [this] {
          backend_->embed(*vocabulary_, *residual_);
          norm();
          operations_();
        },
        *normed_, *vocabulary_);
    backend_->allocate_cache(static_cast<int>(page_ids_.size()), rope_table(model_, spec_.max_context));
  }

  // Runs `operations` in a step of all its sequences, after the first norm.
  void run(const Step& step, std::function<void()> operations) {
    batch_.clear();
    for (int sequence = 0; sequence < step.sequences; ++sequence) {
      add_slice(step, sequence, step.context - step.tokens, step.tokens);
      batch_.output_rows.push_back(static_cast<int>(batch_.tokens.size()) - 1);
      batch_.samples.emplace_back();
    }
    run_batch(std::move(operations));
  }

  // The same for the tokens that one sequence has before the step.
  void run_past(const Step& step, int sequence, std::function<void()> operations) {
    batch_.clear();
    add_slice(step, sequence, 0, step.context - step.tokens);
    run_batch(std::move(operations));
  }

  void keep_output_rows() const {
    backend_->keep_output_rows(*residual_);
    norm();
  }

  void sample() const { backend_->sample(); }

 private:
  void norm() const {
    backend_->add_rms_norm(*residual_, nullptr, *gain_, model_.rms_norm_epsilon, *normed_);
  }

  static int pages_of(int tokens) { return ceil_div(tokens, kPageTokens); }

  // Eager, so that each step calls its operations, which may then be others every time.
  static BackendSpec spec_for(const Setup& setup, const ModelConfig& model, int layers) {
    BackendSpec spec{.precision = kType,
                     .int8_cache = setup.engine.kv_cache_dtype == KvCacheDType::kInt8,
                     .quantized_weights = setup.engine.quantization != Quantization::kNone,
                     .attention = {model.query_heads, model.kv_heads, model.head_dim, kPageTokens},
                     .layers = layers,
                     .hidden_size = model.hidden_size,
                     .mlp_size = model.mlp_size,
                     .vocab_size = model.vocab_size,
                     .matmul_backend = setup.engine.matmul_backend,
                     .attention_backend = setup.engine.attention_backend,
                     .deterministic = setup.engine.deterministic,
                     .enforce_eager = true,
                     .kernel_tuning_seconds = setup.engine.kernel_tuning_seconds};
    for (const Step& step : setup.steps) {
      spec.max_context = std::max(spec.max_context, step.context);
      spec.max_step_rows = std::max({spec.max_step_rows, step.rows(), step.context});
      spec.max_step_slices = std::max(spec.max_step_slices, step.sequences);
    }
    return spec;
  }

  void add_slice(const Step& step, int sequence, int first_position, int tokens) {
    batch_.slices.push_back({.first_row = static_cast<int>(batch_.tokens.size()),
                             .tokens = tokens,
                             .first_position = first_position,
                             .first_page = static_cast<int>(batch_.page_ids.size())});
    std::copy_n(page_ids_.begin() + sequence * pages_of(step.context), pages_of(first_position + tokens),
                std::back_inserter(batch_.page_ids));
    for (int token = 0; token < tokens; ++token) {
      batch_.tokens.push_back(static_cast<int>(random_() % model_.vocab_size));
    }
  }

  void run_batch(std::function<void()> operations) {
    operations_ = std::move(operations);
    backend_->start_step(batch_);
    backend_->finish_step();
  }

  ModelConfig model_;
  BackendSpec spec_;
  std::unique_ptr<Backend> backend_;
  cuda::GraphTimer timer_;
  std::unique_ptr<Weight> vocabulary_, gain_;
  std::unique_ptr<Buffer> residual_, normed_;
  std::mt19937 random_;
  std::vector<std::int32_t> page_ids_;
  Batch batch_;
  std::function<void()> operations_;
};

int qkv_columns(const ModelConfig& model) {
  return (model.query_heads + 2 * model.kv_heads) * model.head_dim;
}

// Each copy of the inputs is a layer of the cache, with a QKV buffer of its own.
double attention_seconds(Setup setup, const Step& step) {
  setup.steps = {step};
  setup.engine.kernel_tuning_seconds = 0;  // Its one GEMM is not timed.
  ModelConfig model = setup.model;
  model.vocab_size = std::min(model.vocab_size, 4096);  // It only supplies random rows.
  const int layers = setup.copies_of(std::int64_t{step.sequences} * step.context * 2 * model.kv_heads *
                                     model.head_dim * bytes_of(kType));
  Rig rig(setup, model, layers);
  Backend& backend = rig.backend();
  const auto projection = rig.matrix("qkv", qkv_columns(model), model.hidden_size);
  std::vector<std::unique_ptr<Buffer>> qkv(layers);
  for (auto& buffer : qkv) buffer = backend.allocate(BufferRole::kQkv);
  const auto out = backend.allocate(BufferRole::kAttended);
  rig.finish_loading([&] { rig.keep_output_rows(); });

  const auto project = [&] {
    for (const auto& buffer : qkv) backend.linear(rig.normed(), *projection, *buffer);
  };
  const auto attend = [&](int layer) { backend.attend(layer, *qkv[layer], *out); };
  for (int sequence = 0; sequence < step.sequences && step.tokens < step.context; ++sequence) {
    rig.run_past(step, sequence, [&] {
      project();
      for (int layer = 0; layer < layers; ++layer) attend(layer);
    });
  }
  double seconds = 0;
  rig.run(step, [&] {
    project();
    seconds = rig.timer().per_call(layers, attend);
    rig.keep_output_rows();
    rig.sample();
  });
  return seconds;
}

}  // namespace

void time_attention(const Setup& setup) {
  for (const Step& step : setup.steps) report(step.name, "attention", attention_seconds(setup, step));
}

void time_gemms(const Setup& setup) {
  const ModelConfig& model = setup.model;
  Rig rig(setup, model, 1);
  Backend& backend = rig.backend();

  const WeightFormat format = format_of(setup.engine.quantization);
  using Copies = std::vector<std::unique_ptr<Weight>>;
  const auto load = [&](const char* name, int outputs, int inputs, bool gated = false) {
    const Tensor tensor = random_matrix(name, outputs, inputs);
    const Tensor gate = gated ? random_matrix("gate", outputs, inputs) : Tensor{};
    Copies copies(
        setup.copies_of(matrix_bytes(std::int64_t{gated ? 2 : 1} * outputs * inputs, kType, format)));
    for (auto& copy : copies) {
      copy = gated ? backend.load_gated_matrix(gate, tensor, format)
                   : backend.load_matrix({&tensor, 1}, format, Cut::kNone);
    }
    return copies;
  };
  const Copies to_qkv = load("qkv", qkv_columns(model), model.hidden_size);
  const Copies to_out = load("out", model.hidden_size, model.query_heads * model.head_dim);
  const Copies gate_up = load("up", model.mlp_size, model.hidden_size, /*gated=*/true);
  const Copies down = load("down", model.hidden_size, model.mlp_size);
  const auto qkv = backend.allocate(BufferRole::kQkv);
  const auto attended = backend.allocate(BufferRole::kAttended);
  const auto gated = backend.allocate(BufferRole::kGated);
  const auto update = backend.allocate(BufferRole::kUpdate);
  // With all the copies, so that the tuner meets weights that L2 cannot hold, as in a model.
  rig.finish_loading([&] {
    for (const auto& weight : to_qkv) backend.linear(rig.normed(), *weight, *qkv);
    backend.attend(0, *qkv, *attended);
    for (const auto& weight : to_out) backend.linear(*attended, *weight, *update);
    for (const auto& weight : gate_up) backend.gated_linear(rig.normed(), *weight, *gated);
    for (const auto& weight : down) backend.linear(*gated, *weight, *update);
    rig.keep_output_rows();
  });

  for (const Step& step : setup.steps) {
    const auto time = [&](const char* name, const Copies& copies, auto operation, const Buffer& in,
                          Buffer& out) {
      report(step.name, name, rig.timer().per_call(static_cast<int>(copies.size()), [&](int copy) {
        (backend.*operation)(in, *copies[copy], out);
      }));
    };
    rig.run(step, [&] {
      time("qkv", to_qkv, &Backend::linear, rig.normed(), *qkv);
      backend.attend(0, *qkv, *attended);
      time("out", to_out, &Backend::linear, *attended, *update);
      time("gate_up", gate_up, &Backend::gated_linear, rig.normed(), *gated);
      time("down", down, &Backend::linear, *gated, *update);
      rig.keep_output_rows();
      report(step.name, "head", rig.timer().per_call(1, [&](int) { rig.sample(); }));
    });
  }
}

}  // namespace quire::bench
