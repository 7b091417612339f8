// Times whole steps of the whole model, since what adapters cost lies mostly in the gaps between kernels.
#include <algorithm>
#include <array>
#include <chrono>

#include "backend/cuda_loader.h"
#include "engine/model_options.h"
#include "tools/gpu_bench/tasks.h"

namespace quire::bench {
namespace {

constexpr AdapterSlots kEightAdapters{.count = 8, .max_rank = 16};

class WholeModel {
 public:
  WholeModel(const Setup& setup, const AdapterSlots& slots) : setup_(&setup) {
    const auto weights = dummy_weights(kType);
    const BuiltModel built = build(setup.model, *weights,
                                   {.precision = precision_for(setup.engine, kType),
                                    .page_tokens = kDefaultPageTokens,
                                    .adapters = slots});
    BackendOptions options = backend_options_for(setup.engine, 0);
    options.max_step_rows = options.max_step_slices = 0;
    for (const Step& step : setup.steps) {
      options.max_context = std::max(options.max_context, step.context);
      options.max_step_rows = std::max({options.max_step_rows, step.rows(), step.context});
      options.max_step_slices = std::max(options.max_step_slices, step.sequences);
    }
    table_pages_ = ceil_div(options.max_context, kDefaultPageTokens);
    backend_ = make_cuda_backend({&built.program, 1}, options);
    built.load(*weights, *backend_);
    for (int slot = 0; slot < slots.count; ++slot) fill_slot(built.program, slot, *weights);
    backend_->prepare();
    backend_->allocate_cache({options.max_step_slices * table_pages_ + 1, options.max_context});
  }

  // The median, on the host's clock. The sequences take turns among so many adapters.
  double seconds_of(const Step& step, int adapters) const {
    const int past = step.context - step.tokens;
    Batch batch;
    for (int sequence = 0; sequence < step.sequences; ++sequence) {
      const int slot = adapters == 0 ? kNoAdapter : sequence % adapters;
      add_sequence(batch, sequence, slot, past, step.tokens);
      if (past == 0) continue;
      Batch prompt;
      add_sequence(prompt, sequence, slot, 0, past);
      run_step(prompt);
    }
    run_step(batch);
    std::vector<double> seconds(setup_->rounds);
    for (double& round : seconds) round = run_step(batch);
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }

 private:
  void fill_slot(const Program& program, int slot, Weights& weights) const {
    for (const op::Lora& op : program.ops_of<op::Lora>()) {
      for (const WeightId id : {op.a, op.b}) {
        const WeightDecl& weight = program.weights[id];
        backend_->write(id, slot,
                        std::array{weights.matrix(weight.source, weight.rows(), weight.inputs.count)});
      }
      const std::vector<float> ranks(op.part_columns.size(), kEightAdapters.max_rank);
      backend_->write(op.ranks, slot, std::array{view_of(ranks)});
    }
  }

  void add_sequence(Batch& batch, int sequence, int slot, int first_position, int tokens) const {
    batch.page_ids.resize(1);
    batch.slices.push_back({static_cast<int>(batch.tokens.size()), tokens, first_position,
                            static_cast<int>(batch.page_ids[0].size())});
    for (int page = 0; page < table_pages_; ++page)
      batch.page_ids[0].push_back(sequence * table_pages_ + page);
    for (int position = first_position; position < first_position + tokens; ++position) {
      batch.tokens.push_back(
          static_cast<int>(mix_bits(sequence * 100'000 + position) % setup_->model.vocab_size));
    }
    batch.adapters.push_back(slot);
    batch.output_rows.push_back(static_cast<int>(batch.tokens.size()) - 1);
  }

  double run_step(const Batch& batch) const {
    const auto start = std::chrono::steady_clock::now();
    backend_->forward(batch);
    backend_->finish({.rows = std::vector<SampleRow>(batch.output_rows.size())});
    backend_->wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  const Setup* setup_;
  int table_pages_ = 0;
  std::unique_ptr<Backend> backend_;
};

}  // namespace

void time_adapters(const Setup& setup) {
  for (const WholeModel model(setup, {}); const Step& step : setup.steps) {
    report(step.name, "plain", model.seconds_of(step, 0));
  }
  for (const WholeModel model(setup, kEightAdapters); const Step& step : setup.steps) {
    report(step.name, "idle", model.seconds_of(step, 0));
    report(step.name, "adapted", model.seconds_of(step, kEightAdapters.count));
  }
}

}  // namespace quire::bench
