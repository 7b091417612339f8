// Times the CUDA backend's ops one by one, on random data that earlier ops have made.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backend/cuda/gpu_backend.h"
#include "backend/cuda/graph_timer.h"
#include "backend/cuda_loader.h"
#include "backend/folds.h"
#include "engine/model_options.h"
#include "kernels/reference/random_quantized.h"
#include "tools/gpu_bench/tasks.h"

namespace quire::bench {
namespace {

int pages_of(int tokens) { return ceil_div(tokens, kDefaultPageTokens); }

BuiltModel build_layer(const Setup& setup) {
  ModelSpec model = setup.model;
  model.tied_embeddings = true;
  return build(model, *dummy_weights(kType),
               {.precision = precision_for(setup.engine, kType), .page_tokens = kDefaultPageTokens});
}

// One layer of the model, whose ops can be given copies of their weights or inputs, so that L2 cannot hold
// them.
class Rig {
 public:
  explicit Rig(Setup setup) : setup_(std::move(setup)), built_(build_layer(setup_)) {
    // The head gets a residual of its own, so that all other values keep every row.
    std::erase_if(program().ops, [](const Op& op) { return std::holds_alternative<op::KeepOutputRows>(op); });
    op::Embed embed = program().ops_of<op::Embed>().front();
    op::Norm norm = program().ops_of<op::Norm>().back();
    norm.residual = embed.out = copy_value(embed.out);
    norm.update.reset();
    norm.out = std::get<LmHead>(program().head).in = copy_value(norm.out);
    program().ops.insert(program().ops.end(), {embed, op::KeepOutputRows{embed.out}, norm});

    for (const Step& step : setup_.steps) {
      page_ids_.resize(std::max<std::size_t>(page_ids_.size(), step.sequences * pages_of(step.context)));
    }
    std::iota(page_ids_.begin(), page_ids_.end(), 0);
    std::ranges::shuffle(page_ids_, random_);  // As in a cache that has been in use.
  }

  Program& program() { return built_.program; }

  // These three add ops to the program, so the tuner meets them too, and return them.

  std::vector<Op> copy_with_weight(op::Linear gemm) {
    WeightDecl weight = program().weights[gemm.matrix];
    if (setup_.stored) weight.scheme = setup_.stored;
    std::vector<Op> copies;
    for (int copy = 0; copy < setup_.copies_of(weight_bytes(weight)); ++copy) {
      gemm.matrix = static_cast<WeightId>(program().weights.size());
      program().weights.push_back(weight);
      built_.loaders.emplace_back(
          [weight, stored = setup_.stored, id = gemm.matrix](Weights& from, WeightSink& to) {
            const int inputs = weight.inputs.count;
            const Tensor matrix = stored ? tensor_of(reference::random_quantized(
                                               *stored, weight.rows(), inputs, id, 1 / std::sqrt(inputs)))
                                         : from.matrix(weight.source, weight.rows(), inputs);
            to.write(id, 0, {&matrix, 1});
          });
      program().ops.push_back(copies.emplace_back(gemm));
    }
    return copies;
  }

  std::vector<Op> copy_attention_with_cache(int count) {
    op::Linear projection = program().ops_of<op::Linear>().front();
    op::Attention attention = program().ops_of<op::Attention>().front();
    std::vector<Op> copies{attention};
    while (std::ssize(copies) < count) {
      attention.qkv = projection.out = copy_value(projection.out);
      attention.cache_layer = static_cast<int>(program().ops_of<op::Attention>().size());
      program().ops.insert(program().ops.end(), {projection, copies.emplace_back(attention)});
    }
    return copies;
  }

  std::vector<Op> copy_gated_delta_with_states(int count) {
    op::GatedDelta delta = program().ops_of<op::GatedDelta>().front();
    std::vector<Op> copies{delta};
    while (++delta.state_layer < count) program().ops.push_back(copies.emplace_back(delta));
    return copies;
  }

  void load() {
    BackendOptions options = backend_options_for(setup_.engine, 0);
    options.enforce_eager = true;
    options.max_step_rows = options.max_step_slices = 0;
    for (const Step& step : setup_.steps) {
      options.max_context = std::max(options.max_context, step.context);
      options.max_step_rows = std::max({options.max_step_rows, step.rows(), step.context});
      options.max_step_slices = std::max(options.max_step_slices, step.sequences);
    }
    backend_.reset(static_cast<cuda::GpuBackend*>(make_cuda_backend({&program(), 1}, options).release()));
    built_.load(*dummy_weights(kType), *backend_);
    backend_->prepare();
    backend_->allocate_cache(
        {static_cast<int>(page_ids_.size()), options.max_context, 2 * options.max_step_slices});
  }

  // Computes the tokens that the step's sequences have before it, and then the step.
  void run(const Step& step) {
    for (int sequence = 0; sequence < step.sequences && step.tokens < step.context; ++sequence) {
      Batch past;
      add_slice(past, step, sequence, 0, step.context - step.tokens);
      run_batch(past);
    }
    Batch batch;
    for (int sequence = 0; sequence < step.sequences; ++sequence) {
      add_slice(batch, step, sequence, step.context - step.tokens, step.tokens);
      batch.output_rows.push_back(static_cast<int>(batch.tokens.size()) - 1);
    }
    run_batch(batch);
  }

  // Of one of them, in the last step.
  double seconds_of(const std::vector<Op>& copies) const {
    return timer().per_call(static_cast<int>(copies.size()),
                            [&](int copy) { backend_->repeat(copies[copy]); });
  }
  double seconds_of_head() const {
    return timer().per_call(1, [&](int) { backend_->repeat_head(); });
  }

 private:
  cuda::GraphTimer timer() const { return {backend_->stream(), setup_.rounds}; }

  ValueId copy_value(ValueId value) {
    program().values.push_back(program().values[value]);
    return static_cast<ValueId>(program().values.size()) - 1;
  }

  void add_slice(Batch& batch, const Step& step, int sequence, int first_position, int tokens) {
    batch.page_ids.resize(1);
    batch.slices.push_back({.first_row = static_cast<int>(batch.tokens.size()),
                            .tokens = tokens,
                            .first_position = first_position,
                            .first_page = static_cast<int>(batch.page_ids[0].size())});
    // A past and the step after it have a slot each, so that the step can be repeated.
    StateSlice& states = batch.states.emplace_back();
    if (first_position > 0) states.from = {2 * sequence, first_position};
    states.saves[0] = {2 * sequence + (first_position > 0 ? 1 : 0), first_position + tokens};
    std::copy_n(page_ids_.begin() + sequence * pages_of(step.context), pages_of(first_position + tokens),
                std::back_inserter(batch.page_ids[0]));
    for (int token = 0; token < tokens; ++token) {
      batch.tokens.push_back(static_cast<int>(random_() % setup_.model.vocab_size));
    }
  }

  void run_batch(const Batch& batch) const {
    backend_->forward(batch);
    backend_->finish({.rows = std::vector<SampleRow>(batch.output_rows.size())});
    backend_->wait();
  }

  Setup setup_;
  BuiltModel built_;
  std::unique_ptr<cuda::GpuBackend> backend_;
  std::mt19937 random_;
  std::vector<std::int32_t> page_ids_;
};

// For one step, in which the GEMMs only supply random rows.
Setup without_large_gemms(Setup setup, const Step& step) {
  setup.steps = {step};
  setup.engine.kernel_tuning_seconds = 0;
  setup.model.vocab_size = std::min(setup.model.vocab_size, 4096);
  setup.model.layers.front().mlp.size = kBlockWeights;
  setup.model.layers.front().experts.reset();
  return setup;
}

double attention_seconds(const Setup& setup, const Step& step) {
  const AttentionSpec& heads = setup.layer().attention;
  Rig rig(without_large_gemms(setup, step));
  const std::vector<Op> copies = rig.copy_attention_with_cache(setup.copies_of(
      std::int64_t{step.sequences} * step.context * 2 * heads.kv_heads * heads.head_dim * bytes_of(kType)));
  rig.load();
  rig.run(step);
  return rig.seconds_of(copies);
}

}  // namespace

void time_attention(const Setup& setup) {
  for (const Step& step : setup.steps) report(step.name, "attention", attention_seconds(setup, step));
}

void time_gated_delta(const Setup& setup) {
  const GatedDeltaShape& heads = *setup.layer().gated_delta;
  for (const Step& step : setup.steps) {
    Rig rig(without_large_gemms(setup, step));
    const std::vector<Op> copies = rig.copy_gated_delta_with_states(
        setup.copies_of(std::int64_t{step.sequences} * heads.key_dim * heads.out_columns() * sizeof(float)));
    rig.load();
    rig.run(step);
    report(step.name, "delta", rig.seconds_of(copies));
  }
}

void time_gemms(const Setup& setup) {
  constexpr std::array kNameByRole{"qkv", "out", "gate_up", "down"};
  Rig rig(setup);
  std::vector<std::pair<const char*, std::vector<Op>>> gemms;
  for (const op::Linear& gemm : rig.program().ops_of<op::Linear>()) {
    // A router and an output gate have no yardstick, and so are left out.
    if (static_cast<int>(gemm.role) != std::ssize(gemms) || gemms.size() == kNameByRole.size()) continue;
    gemms.emplace_back(kNameByRole[static_cast<int>(gemm.role)], rig.copy_with_weight(gemm));
  }
  rig.load();
  for (const Step& step : setup.steps) {
    rig.run(step);
    for (const auto& [name, copies] : gemms) report(step.name, name, rig.seconds_of(copies));
    report(step.name, "head", rig.seconds_of_head());
  }
}

}  // namespace quire::bench
