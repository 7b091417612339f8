// Which steps are graphs, and that no step needs memory beyond what was reserved at the start.
#include <array>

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
  explicit Rig(bool enforce_eager) {
    BackendSpec spec = kSpec;
    spec.enforce_eager = enforce_eager;
    backend_ = make_cuda_backend(spec);
    table_ = backend_->load_matrix(std::array{random_tensor(kSpec.vocab_size)}, WeightFormat::kPlain);
    qkv_weight_ =
        backend_->load_matrix(std::array{random_tensor(kSpec.attention.qkv_columns())}, WeightFormat::kPlain);
    gain_ = backend_->load_vector(random_tensor(1));
    residual_ = backend_->allocate(BufferRole::kResidual);
    normed_ = backend_->allocate(BufferRole::kNormed);
    qkv_ = backend_->allocate(BufferRole::kQkv);
    attended_ = backend_->allocate(BufferRole::kAttended);
    backend_->define_step([this] { run_operations(); });
    pages_ = static_cast<int>(backend_->default_cache_bytes() / backend_->page_bytes());
    backend_->allocate_cache(pages_, Floats(kSpec.max_context * kSpec.attention.head_dim, 0.7f));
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
    Floats logprobs;
    for (const SampleResult& result : backend_->finish_step()) {
      if (adjustments > 0) {
        EXPECT_EQ(result.token, std::ssize(logprobs) % adjustments);
      }
      logprobs.push_back(result.top_logprobs[kMaxTopLogprobs - 1]);
    }
    return logprobs;
  }

  void use_last_pages() { first_page_ = pages_ - kSpec.max_step_slices * kTablePages; }
  int operation_runs() const { return operation_runs_; }

 private:
  Tensor random_tensor(int rows) {
    values_ = random_floats(rows * kSpec.hidden_size, rows, kSpec.precision, 0.5f);
    return tensor_of(values_, kSpec.hidden_size);
  }

  void run_operations() {
    ++operation_runs_;
    backend_->embed(*table_, *residual_);
    backend_->add_rms_norm(*residual_, nullptr, *gain_, 0, *normed_);
    backend_->linear(*normed_, *qkv_weight_, *qkv_);
    backend_->attend(0, *qkv_, *attended_);
    backend_->keep_output_rows(*attended_);
    backend_->sample(*attended_, *table_);
  }

  Floats values_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Weight> table_, qkv_weight_, gain_;
  std::unique_ptr<Buffer> residual_, normed_, qkv_, attended_;
  int pages_ = 0;
  int first_page_ = 0;
  int operation_runs_ = 0;
};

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
