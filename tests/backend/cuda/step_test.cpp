// Which steps are graphs, and that no step needs memory beyond what was reserved at the start.
#include <array>

#include "backend/cuda/backends.h"
#include "tests/backend/cuda/tensor_of.h"
#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {
namespace {

constexpr BackendSpec kSpec{.precision = ElementType::kFloat16,
                            .attention = {.query_heads = 2, .kv_heads = 1, .head_dim = 16, .page_tokens = 16},
                            .layers = 1,
                            .hidden_size = 32,
                            .mlp_size = 8,
                            .vocab_size = 40,
                            .max_context = 272,
                            .max_step_rows = 68,
                            .max_step_slices = 20};
constexpr int kTablePages = kSpec.max_context / kSpec.attention.page_tokens;

// A model of attention alone, whose cache takes all the memory that it may.
class Rig {
 public:
  explicit Rig(bool enforce_eager, BackendSpec spec = kSpec) {
    spec.enforce_eager = enforce_eager;
    backend_ = make_cuda_backend(spec);
    table_ = backend_->load_matrix(std::array{random_tensor(kSpec.vocab_size)}, WeightFormat::kPlain,
                                   Cut::kVocabulary);
    qkv_weight_ = backend_->load_matrix(std::array{random_tensor(spec.attention.qkv_columns())},
                                        WeightFormat::kPlain, Cut::kQkv);
    gain_ = backend_->load_vector(random_tensor(1), Cut::kNone);
    residual_ = backend_->allocate(BufferRole::kResidual);
    normed_ = backend_->allocate(BufferRole::kNormed);
    qkv_ = backend_->allocate(BufferRole::kQkv);
    attended_ = backend_->allocate(BufferRole::kAttended);
    backend_->define_step([this] { run_operations(); }, *attended_, *table_);
    pages_ = static_cast<int>(backend_->default_cache_bytes() / backend_->page_bytes());
    backend_->allocate_cache(pages_, Floats(spec.max_context * spec.attention.head_dim, 0.7f));
    operation_runs_ = 0;
  }

  // Each sequence has `tokens` rows that end at `context`. Its earlier pages are the first sequence's.
  // Each row samples, and with adjustments asks for all logprobs too.
  Floats step(int sequences, int tokens, int context, int adjustments = 0) {
    Batch batch;
    const int shared_pages = (context - tokens) / kSpec.attention.page_tokens;
    for (int page = 0; page < sequences * kTablePages; ++page) {
      batch.page_ids.push_back(first_page_ + (page % kTablePages < shared_pages ? page % kTablePages : page));
    }
    for (int sequence = 0; sequence < sequences; ++sequence) {
      std::fill_n(&batch.page_ids[sequence * kTablePages], freed_pages_, pages_ - 1);
    }
    for (int row = 0; row < sequences * tokens; ++row) {
      if (row % tokens == 0)
        batch.slices.push_back({row, tokens, context - tokens, row / tokens * kTablePages});
      batch.tokens.push_back((row * 7 + context) % kSpec.vocab_size);
      batch.output_rows.push_back(row);
      batch.samples.push_back({.top_logprobs = adjustments > 0 ? kMaxTopLogprobs : SampleRow::kNoLogprobs,
                               .first_adjustment = row * adjustments,
                               .adjustments = adjustments});
      for (int token = 0; token < adjustments; ++token) {
        batch.adjustments.push_back({.token = token, .bias = token == row % adjustments ? 1e3f : 0});
      }
    }
    backend_->start_step(batch);
    backend_->sample();
    Floats logprobs;
    for (const SampleResult& result : backend_->finish_step()) {
      if (adjustments > 0) {
        EXPECT_EQ(result.token, std::ssize(logprobs) % adjustments);
      }
      logprobs.push_back(result.top_logprobs[kMaxTopLogprobs - 1]);
    }
    return logprobs;
  }

  void set_style(const StepStyle& style, int larger_graph = 8) {
    for (const int rows : {kNoGraph, 1, larger_graph})
      static_cast<GpuBackend&>(*backend_).set_style(rows, style);
  }

  // The mask comes after the step has started, as the engine's do.
  int token_under_mask(int allowed) {
    Batch batch{.tokens = {1},
                .slices = {{.tokens = 1}},
                .page_ids = {0},
                .output_rows = {0},
                .samples = {{.mask = 0}},
                .mask_count = 1};
    backend_->start_step(batch);
    batch.masks = {mask_bit(allowed), 0};
    backend_->sample();
    return backend_->finish_step()[0].token;
  }

  void use_last_pages() { first_page_ = pages_ - kSpec.max_step_slices * kTablePages; }
  void free_first_pages(int count) { freed_pages_ = count; }
  int operation_runs() const { return operation_runs_; }

 private:
  Tensor random_tensor(int rows) {
    const int columns = backend_->spec().hidden_size;
    values_ = random_floats(rows * columns, rows, kSpec.precision, 3 / std::sqrt(columns));
    return tensor_of(values_, columns);
  }

  void run_operations() {
    ++operation_runs_;
    backend_->embed(*table_, *residual_);
    backend_->add_rms_norm(*residual_, nullptr, *gain_, 0, *normed_);
    for (int layer = 0; layer < backend_->spec().layers; ++layer) {
      backend_->linear(layer == 0 ? *normed_ : *attended_, *qkv_weight_, *qkv_);
      backend_->attend(layer, *qkv_, *attended_);
    }
    backend_->keep_output_rows(*attended_);
  }

  Floats values_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Weight> table_, qkv_weight_, gain_;
  std::unique_ptr<Buffer> residual_, normed_, qkv_, attended_;
  int pages_ = 0;
  int first_page_ = 0;
  int freed_pages_ = 0;
  int operation_runs_ = 0;
};

BackendSpec with_windows(const std::vector<int>& windows) {
  BackendSpec spec = kSpec;
  spec.layers = static_cast<int>(windows.size());
  spec.windows = windows;
  return spec;
}

using CudaStep = GpuTest;

TEST_F(CudaStep, ReplaysEachDecodeAsAGraphWithTheBitsOfSeparateLaunches) {
  const auto run = [](bool enforce_eager) {
    Rig rig(enforce_eager);
    std::vector<Floats> logprobs = {rig.step(20, 3, 3)};
    int context = 3;
    for (const int sequences : {20, 17, 9, 5, 3, 1}) logprobs.push_back(rig.step(sequences, 1, ++context, 7));
    logprobs.push_back(rig.step(3, 3, 6, 7));  // With two drafts each.
    EXPECT_EQ(rig.operation_runs(), enforce_eager ? 8 : 1);
    return logprobs;
  };
  EXPECT_EQ(run(false), run(true));
}

// The second step is padded, and the last has no graph.
TEST_F(CudaStep, GivesTheSameBitsInEveryStyle) {
  Rig rig(false);
  const auto run = [&] {
    return std::array{rig.step(5, 3, 3, 7), rig.step(5, 1, 4, 7), rig.step(1, 1, 5, 7),
                      rig.step(1, 20, 25, 7)};
  };
  const auto plain = run();
  for (int flags = 1; flags < 16; ++flags) {
    rig.set_style({(flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0, (flags & 8) != 0});
    EXPECT_EQ(run(), plain) << flags;
  }
}

TEST_F(CudaStep, SamplesOutsideTheGraphWhatItCannotHold) {
  Rig rig(false);
  rig.set_style({.samples_in_graph = true}, 20);
  rig.step(20, 1, 1, kSpec.vocab_size);  // More adjustments than the device has room for at once.
  EXPECT_EQ(rig.token_under_mask(17), 17);
  EXPECT_EQ(rig.token_under_mask(23), 23);
}

// With 66 KV heads an H100 has four lanes, so each step has its own number of items behind them.
TEST_F(CudaStep, ReplaysBothPlansOfAModelWithWindowedAndFullLayers) {
  const auto run = [](bool enforce_eager, const std::vector<int>& windows) {
    BackendSpec spec = with_windows(windows);
    spec.attention = {.query_heads = 66, .kv_heads = 66, .head_dim = 2, .page_tokens = 16};
    spec.hidden_size = spec.attention.out_columns();
    spec.max_step_slices = 8;
    Rig rig(enforce_eager, spec);
    const std::array logprobs = {rig.step(7, 2, 2, 7), rig.step(5, 1, 3, 7)};
    EXPECT_EQ(rig.operation_runs(), enforce_eager ? 2 : 1);
    return logprobs;
  };
  const auto mixed = run(false, {0, 2});
  EXPECT_EQ(mixed, run(true, {0, 2}));
  const auto full = run(true, {0, 0});
  EXPECT_EQ(mixed[0], full[0]);
  EXPECT_NE(mixed[1], full[1]);
}

TEST_F(CudaStep, GivesTheSameBitsWithTheLastPageForThoseOutsideTheWindow) {
  Rig rig(false, with_windows({9, 9}));
  rig.step(1, 40, 40);
  const Floats from_own_pages = rig.step(1, 1, 41, 7);
  rig.free_first_pages(2);
  EXPECT_EQ(rig.step(1, 1, 41, 7), from_own_pages);
}

// On a GPU of more than 4 GiB, their offsets do not fit 32 bits.
TEST_F(CudaStep, GivesTheSameBitsFromTheLastPagesOfAFullGpu) {
  Rig rig(false);
  const auto run = [&] { return std::array{rig.step(2, 20, 20, 7), rig.step(1, 1, 21, 7)}; };
  const auto from_first_pages = run();
  rig.use_last_pages();
  EXPECT_EQ(run(), from_first_pages);
}

TEST_F(CudaStep, TakesNoMemoryInItsLargestSteps) {
  Rig rig(false);
  const std::int64_t free_bytes = memory_info().free_bytes;
  for (int context = kSpec.max_step_rows; context <= kSpec.max_context; context += kSpec.max_step_rows) {
    rig.step(1, kSpec.max_step_rows, context, context == kSpec.max_context ? kSpec.vocab_size : 0);
  }
  rig.step(kSpec.max_step_slices, 3, 259);
  rig.step(kSpec.max_step_slices, 1, 260);
  rig.step(kSpec.max_step_slices, 1, 261, kSpec.vocab_size);
  EXPECT_GE(memory_info().free_bytes, free_bytes - (16 << 20));  // The driver may load a prompt's kernels.
}

}  // namespace
}  // namespace quire::cuda
