// Which steps are graphs, and that no step needs memory beyond what was reserved at the start.
#include <dlfcn.h>

#include <array>

#include "backend/cuda/gpu_backend.h"
#include "backend/cuda/step_inputs.h"
#include "model/cache_groups.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/support/small_model.h"

namespace {
int graph_launches = 0;
}  // namespace

// The module's calls come here first.
[[gnu::visibility("default")]] cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  ++graph_launches;
  return reinterpret_cast<decltype(&cudaGraphLaunch)>(dlsym(RTLD_NEXT, "cudaGraphLaunch"))(graphExec, stream);
}

namespace quire::cuda {
namespace {

constexpr int kVocabulary = 40;
constexpr int kPageTokens = 16;
constexpr int kHeldTokens = 3;
constexpr BackendOptions kOptions{.max_context = 272, .max_step_rows = 68, .max_step_slices = 20};
constexpr int kTablePages = kOptions.max_context / kPageTokens;

ModelSpec with_windows(const std::vector<int>& windows, int heads = 2, int kv_heads = 1, int head_dim = 16) {
  ModelSpec model = small_model(kVocabulary, 32, {});
  for (const int window : windows) model.layers.push_back(small_layer(heads, kv_heads, head_dim, 8, window));
  return model;
}

// A model whose cache takes all the memory that it may.
class Rig {
 public:
  explicit Rig(bool enforce_eager, const ModelSpec& model = with_windows({0}),
               BackendOptions options = kOptions) {
    options.enforce_eager = enforce_eager;
    const BuiltModel built = build_in_float16(
        model, {.page_tokens = kPageTokens,
                .cache_windows = choose_cache_windows(model, options.max_context, /*chunk=*/1),
                .held_tokens = kHeldTokens});
    groups_ = built.program.cache.groups;
    backend_ = make_cuda_backend({&built.program, 1}, options);
    built.load(*dummy_weights(ElementType::kFloat16), *backend_);
    backend_->prepare();
    const MemoryUse memory = backend_->memory();
    const int slots = options.max_step_slices;
    pages_ = static_cast<int>((memory.default_cache_bytes - slots * memory.state_bytes) / memory.page_bytes);
    backend_->allocate_cache({pages_, options.max_context, slots});
    saved_positions_.resize(slots);
    graph_launches = 0;
  }

  // Each sequence has `tokens` rows that end at `context`. Its earlier pages are the first sequence's.
  // Each row samples, and with adjustments asks for all logprobs too.
  Floats step(int sequences, int tokens, int context, int adjustments = 0) {
    Batch batch;
    const int shared_pages = (context - tokens) / kPageTokens;
    for (int group = 0; group < groups_; ++group) {
      std::vector<std::int32_t>& ids = batch.page_ids.emplace_back();
      for (int page = 0; page < sequences * kTablePages; ++page) {
        const int index = page % kTablePages;
        const int own = first_page_ + groups_ * (index < shared_pages ? index : page) + group;
        ids.push_back(index < freed_pages_ ? pages_ - 1 : own);
      }
    }
    for (int slot = 0; slot < sequences; ++slot) {  // Each saves in place, before its first token.
      const StatePlace from = context > tokens ? StatePlace{slot, saved_positions_[slot]} : StatePlace();
      saved_positions_[slot] = context - tokens;
      batch.states.push_back({from, {{slot, saved_positions_[slot]}}});
    }
    Sampling sampling;
    for (int row = 0; row < sequences * tokens; ++row) {
      if (row % tokens == 0)
        batch.slices.push_back({row, tokens, context - tokens, row / tokens * kTablePages});
      batch.tokens.push_back((row * 7 + context) % kVocabulary);
      batch.output_rows.push_back(row);
      sampling.rows.push_back({.top_logprobs = adjustments > 0 ? kVocabulary : SampleRow::kNoLogprobs,
                               .first_adjustment = row * adjustments,
                               .adjustments = adjustments});
      for (int token = 0; token < adjustments; ++token) {
        sampling.adjustments.push_back({.token = token, .bias = token == row % adjustments ? 1e3f : 0});
      }
    }
    backend_->forward(batch);
    backend_->finish(sampling);
    Floats logprobs;
    for (const SampleResult& result : backend_->wait()) {
      if (adjustments > 0) {
        EXPECT_EQ(result.token, std::ssize(logprobs) % adjustments);
      }
      logprobs.push_back(adjustments > 0 ? result.top_logprobs.at(kVocabulary - 1) : 0);
    }
    return logprobs;
  }

  void set_style(const StepStyle& style) {
    for (const int rows : {kNoGraph, 1, 8}) static_cast<GpuBackend&>(*backend_).set_style(rows, style);
  }

  void use_last_pages() { first_page_ = pages_ - kOptions.max_step_slices * kTablePages; }
  void free_first_pages(int count) { freed_pages_ = count; }

 private:
  std::unique_ptr<Backend> backend_;
  int groups_ = 0;
  int pages_ = 0;
  int first_page_ = 0;
  int freed_pages_ = 0;
  std::vector<int> saved_positions_;  // By slot.
};

using CudaStep = GpuTest;

TEST_F(CudaStep, ReplaysEachDecodeAsAGraphWithTheBitsOfSeparateLaunches) {
  const auto run = [](bool enforce_eager) {
    Rig rig(enforce_eager);
    std::vector<Floats> logprobs = {rig.step(20, 3, 3)};
    int context = 3;
    for (const int sequences : {20, 17, 9, 5, 3, 1}) logprobs.push_back(rig.step(sequences, 1, ++context, 7));
    logprobs.push_back(rig.step(3, 3, 6, 7));  // With two drafts each.
    EXPECT_EQ(graph_launches, enforce_eager ? 0 : 7);
    return logprobs;
  };
  EXPECT_EQ(run(false), run(true));
}

// The third step has drafts, of which the fourth takes one back. The last goes on with a sequence whose row
// was padding in between.
TEST_F(CudaStep, ReplaysTheDecodesOfAHybridAsGraphs) {
  ModelSpec model = with_windows({0, 0});
  model.layers.front().gated_delta = {1, 2, 16, 24, 4};
  const auto run = [&](bool enforce_eager, const StepStyle& style) {
    Rig rig(enforce_eager, model);
    if (!enforce_eager) rig.set_style(style);
    const std::array logprobs{rig.step(4, 3, 3, 7), rig.step(4, 1, 4, 7), rig.step(4, 3, 7, 7),
                              rig.step(3, 1, 7, 7), rig.step(4, 1, 8, 7), rig.step(1, 1, 9, 7)};
    EXPECT_EQ(graph_launches, enforce_eager ? 0 : 6);
    return logprobs;
  };
  EXPECT_EQ(run(false, {.overlaps = true}), run(true, {}));
}

// A start records its largest step as padding. Without attention, no other array has room to spare.
TEST_F(CudaStep, PadsTheStatesToMoreRowsThanThereAreSequences) {
  StepInputs inputs({}, kOptions, {}, {}, StepInputs::Extras::kStates);
  inputs.pack({}, kOptions.max_step_rows);
  EXPECT_EQ(std::ssize(inputs.arrays().delta.slices), kOptions.max_step_rows);
}

// The second step is padded, and the last has no graph.
TEST_F(CudaStep, GivesTheSameBitsInEveryStyle) {
  Rig rig(false);
  const auto run = [&] {
    return std::array{rig.step(5, 3, 3, 7), rig.step(5, 1, 4, 7), rig.step(1, 1, 5, 7),
                      rig.step(1, 20, 25, 7)};
  };
  const auto plain = run();
  for (int flags = 1; flags < 8; ++flags) {
    rig.set_style({(flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0});
    EXPECT_EQ(run(), plain) << flags;
  }
}

// With 66 KV heads an H100 has four lanes, so each step has its own number of items behind them.
TEST_F(CudaStep, ReplaysBothPlansOfAModelWithWindowedAndFullLayers) {
  const auto run = [](bool enforce_eager, const std::vector<int>& windows) {
    BackendOptions options = kOptions;
    options.max_step_slices = 8;
    Rig rig(enforce_eager, with_windows(windows, 66, 66, 2), options);
    const std::array logprobs = {rig.step(7, 2, 2, 7), rig.step(5, 1, 3, 7)};
    EXPECT_EQ(graph_launches, enforce_eager ? 0 : 1);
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
  for (int context = kOptions.max_step_rows; context <= kOptions.max_context;
       context += kOptions.max_step_rows) {
    rig.step(1, kOptions.max_step_rows, context, context == kOptions.max_context ? kVocabulary : 0);
  }
  rig.step(kOptions.max_step_slices, 3, 259);
  rig.step(kOptions.max_step_slices, 1, 260);
  rig.step(kOptions.max_step_slices, 1, 261, kVocabulary);
  EXPECT_GE(memory_info().free_bytes, free_bytes - (16 << 20));  // The driver may load a prompt's kernels.
}

}  // namespace
}  // namespace quire::cuda
