// A small model with slots for adapters, on the CPU or on some GPUs.
#pragma once

#include <algorithm>
#include <array>

#include "backend/cpu/cpu_backend.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/support/small_model.h"

namespace quire::cuda {

// The parameter is the number of GPUs.
class OnSomeGpus : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (!has_nvidia_device() || count_devices() < gpus) GTEST_SKIP() << "fewer GPUs are visible";
  }

  const int gpus = GetParam();
};

#define INSTANTIATE_ON_SOME_GPUS(Suite)                     \
  INSTANTIATE_TEST_SUITE_P(One, Suite, testing::Values(1)); \
  INSTANTIATE_TEST_SUITE_P(OnGpus, Suite, testing::Values(2))

struct RigOptions {
  int gpus = 1;  // With none, it is on the CPU.
  int slots = 3;
  bool enforce_eager = false;
  std::optional<Scheme> quantization;
  bool is_hybrid = false;
  int ballast_bytes = 0;  // Of a further weight, which no op reads.
  std::int64_t cache_bytes = 1 << 20;
};

class AdaptedRig {
 public:
  static constexpr int kVocabulary = 40;
  static constexpr int kSequences = 6;
  static constexpr int kPageTokens = 16;  // Each sequence has one page in each group.

  // Only the last of its tokens is an output.
  struct Slice {
    int sequence = 0;
    int adapter = kNoAdapter;
    int first_position = 0;
    int tokens = 1;
  };

  explicit AdaptedRig(const RigOptions& options) {
    const int hidden = options.quantization ? 128 : 32;  // A norm rounds to FP8 only in runs of 128.
    ModelSpec model = small_model(kVocabulary, hidden, std::vector(2, small_layer(2, 2, hidden / 4, 68)));
    if (options.is_hybrid) model.layers.front().gated_delta = {2, 2, 16, 8, 4};
    BuildOptions build{.precision = {.weights = options.quantization},
                       .page_tokens = kPageTokens,
                       .adapters = {options.slots, /*max_rank=*/20}};
    whole_ = build_in_float16(model, build);
    const BackendOptions limits{.max_context = kPageTokens,
                                .max_step_rows = 16,
                                .max_step_slices = kSequences,
                                .attention = AttentionPreference::kMma,
                                .enforce_eager = options.enforce_eager};
    std::vector<Program> ranks(options.gpus);
    for (int rank = 0; rank < options.gpus; ++rank) {
      build.shard = {rank, options.gpus};
      ranks[rank] = build_in_float16(model, build).program;
      if (options.ballast_bytes > 0)
        ranks[rank].weights.push_back({.outputs = {{0, options.ballast_bytes / 4}}});
    }
    backend = ranks.empty() ? make_cpu_backend(whole_.program, limits, std::make_shared<ThreadPool>(1))
                            : make_cuda_backend(ranks, limits);
    write_model();
    backend->prepare();
    backend->allocate_cache(
        {static_cast<int>(options.cache_bytes / backend->memory().page_bytes), kPageTokens, kSequences + 1});
  }

  void write_model(ElementType stored = ElementType::kFloat16) const {
    whole_.load(*dummy_weights(stored), *backend);
  }

  // Adapter `seed` has ranks of its own, and leaves some parts alone.
  void write_adapter(int slot, unsigned seed) const {
    const Program& program = whole_.program;
    for (const op::Lora& op : program.ops_of<op::Lora>()) {
      const int inputs = program.weights[op.a].inputs.count;
      const int room = program.weights[op.b].inputs.count;
      Floats a = random_floats(program.weights[op.a].rows() * inputs, 1000 * seed + op.a, program.dtype,
                               1 / std::sqrt(inputs));
      Floats b = random_floats(program.weights[op.b].rows() * room, 1000 * seed + op.b, program.dtype, 0.1f);
      Floats ranks;
      for (int part = 0, column = 0; const int columns : op.part_columns) {
        const int rank = std::array{20, 16, 0, 3}[(seed + op.a + part) % 4];
        ranks.push_back(static_cast<float>(rank));
        std::fill_n(a.begin() + (part++ * room + rank) * inputs, (room - rank) * inputs, 0);
        for (int i = 0; i < columns; ++i) std::fill_n(b.begin() + column++ * room + rank, room - rank, 0);
      }
      backend->write(op.a, slot, std::array{in_float16(a, inputs)});
      backend->write(op.b, slot, std::array{in_float16(b, room)});
      backend->write(op.ranks, slot, std::array{view_of(ranks)});
    }
  }

  // Every sequence has the same tokens.
  void start(const std::vector<Slice>& slices) const {
    Batch batch;
    batch.page_ids.resize(1);
    for (const auto& [sequence, adapter, first_position, tokens] : slices) {
      batch.slices.push_back({static_cast<int>(batch.tokens.size()), tokens, first_position,
                              static_cast<int>(batch.slices.size())});
      batch.page_ids[0].push_back(sequence);
      batch.states.push_back({first_position > 0 ? StatePlace{sequence, first_position} : StatePlace(),
                              {{sequence, first_position + tokens}}});
      if (!whole_.program.ops_of<op::Lora>().empty()) batch.adapters.push_back(adapter);
      for (int i = 0; i < tokens; ++i) batch.tokens.push_back((7 * (first_position + i) + 1) % kVocabulary);
      batch.output_rows.push_back(static_cast<int>(batch.tokens.size()) - 1);
    }
    backend->forward(batch);
    backend->finish({.rows = std::vector(slices.size(), SampleRow{.top_logprobs = 8})});
  }

  // Each slice's top logprobs.
  std::vector<Floats> wait() const {
    std::vector<Floats> logprobs;
    for (const SampleResult& result : backend->wait()) logprobs.push_back(result.top_logprobs);
    return logprobs;
  }

  std::vector<Floats> step(const std::vector<Slice>& slices) const {
    start(slices);
    return wait();
  }

  // A prompt and then a decode, which is a graph unless that is turned off.
  Floats answer(int adapter) const {
    Floats logprobs = step({{0, adapter, 0, 3}}).front();
    std::ranges::copy(step({{0, adapter, 3}}).front(), std::back_inserter(logprobs));
    return logprobs;
  }

  std::unique_ptr<Backend> backend;

 private:
  static Tensor in_float16(const Floats& values, int columns) {
    return make_matrix(ElementType::kFloat16, static_cast<int>(values.size()) / columns, columns,
                       [&](int row, std::byte* to) {
                         for (int i = 0; i < columns; ++i)
                           store_element(ElementType::kFloat16, to, i, values[row * columns + i]);
                       });
  }

  BuiltModel whole_;
};

}  // namespace quire::cuda
