// What only the CUDA backend has: its loader, its memory budget and its bounded buffers.
#include <array>
#include <cstdlib>

#include "checkpoint/quantize.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/support/fails_with.h"
#include "tests/support/small_model.h"

namespace quire::cuda {
namespace {

using CudaModule = GpuTest;

constexpr int kModuleVocabulary = 301;
constexpr int kHidden = 20;

struct Plan {
  ModelSpec model =
      small_model(kModuleVocabulary, kHidden, {small_layer(1, 1, 64, 8), small_layer(1, 1, 64, 8)});
  BuildOptions build{.precision = {.dtype = ElementType::kFloat16, .rounds_weights = true},
                     .page_tokens = 128};
  BackendOptions options{.max_context = 512, .max_step_rows = 300, .max_step_slices = 1};

  std::unique_ptr<Backend> backend() const {
    const Program program = quire::build(model, *dummy_weights(ElementType::kFloat16), build).program;
    return make_cuda_backend({&program, 1}, options);
  }
};

TEST_F(CudaModule, SeesNoDeviceWhenTheEnvironmentHidesThem) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, in which CUDA has not started.
  for (const char* hidden : {"", "-1"}) {
    EXPECT_EXIT((setenv("CUDA_VISIBLE_DEVICES", hidden, 1), std::_Exit(has_nvidia_device())),
                testing::ExitedWithCode(0), "");
  }
}

TEST_F(CudaModule, SizesTheCacheFromItsShareOfTheGpu) {
  Plan plan;
  plan.options.gpu_memory_utilization = 0.25;
  const std::int64_t share = memory_info().total_bytes / 4;
  const std::int64_t bytes = plan.backend()->memory().default_cache_bytes;
  EXPECT_LT(bytes, share);
  EXPECT_GT(bytes, share - (256 << 20));

  plan.options.gpu_memory_utilization = 1e-6;
  const MemoryUse memory = plan.backend()->memory();
  EXPECT_LT(memory.default_cache_bytes, memory.page_bytes);
  EXPECT_THAT(memory.account, testing::HasSubstr("--gpu-memory-utilization 1e-06"));
}

TEST_F(CudaModule, TakesWgmmaOnHopperUnlessToldNotTo) {
  Plan plan;
  EXPECT_THAT(plan.backend()->description(),
              testing::HasSubstr(open_device().is_hopper ? "wgmma attention" : " mma attention"));
  plan.options.attention = AttentionPreference::kMma;
  EXPECT_THAT(plan.backend()->description(), testing::HasSubstr(" mma attention"));
}

TEST_F(CudaModule, WidensFp8WeightsWithSmallGroupsOrIfActivationsMustNotBeRounded) {
  Plan plan;
  plan.options.attention = AttentionPreference::kMma;
  const auto computes_in_fp8 = [&](int group_size, bool rounds_activations) {
    plan.build.precision.weights = Scheme{{Code::kE4M3}, group_size, ElementType::kFloat32};
    plan.build.precision.rounds_activations = rounds_activations;
    return plan.backend()->description().find("FP8") != std::string::npos;
  };
  EXPECT_EQ(computes_in_fp8(128, true), open_device().is_hopper || open_device().is_ada);
  EXPECT_FALSE(computes_in_fp8(64, true));
  EXPECT_FALSE(computes_in_fp8(128, false));
}

// A false alarm would refuse a model. Naming an attention kernel makes its failure an error too.
TEST_F(CudaModule, PassesItsSelfTestAtUnusualShapes) {
  const std::function<void(Plan&)> changes[] = {
      [](Plan& plan) { plan.model.vocab_size = plan.model.hidden_size = 1; },
      [](Plan& plan) { plan.model.vocab_size = 2, plan.model.layers = {small_layer(1, 1, 2, 8)}; },
      [](Plan& plan) {
        plan.model.layers = {small_layer(1, 1, 2, 8)};
        plan.model.layers[0].attention.positions.alibi_slopes = {0.5f};
      },
      [](Plan& plan) {
        plan.model.layers = {small_layer(1, 1, 6, 8), small_layer(1, 1, 6, 8, 3)};
        plan.build.precision.cache = CacheFormat::kFp8;
      },
      [](Plan& plan) {
        plan.model.layers = {small_layer(6, 3, 256, 8)};
        plan.build.page_tokens = 16;
        plan.build.precision.cache = CacheFormat::kInt8;
      },
      [](Plan& plan) {
        plan.model = small_model(262144, kHidden, {small_layer(17, 1, 80, 8)});
        plan.build.page_tokens = 32;
      },
      [](Plan& plan) {
        plan.model.layers = {small_layer(1, 1, 2, 0)};
        plan.model.layers[0].experts = {.count = 3, .top_k = 2, .size = 8};
        plan.build.precision.weights = Scheme{{Code::kE2M1, Offset::kCentred, Subscale::kE4M3, 16}};
      },
      [](Plan& plan) { plan.model.hidden_size = 4099, plan.build.precision.weights = kInt4Scheme; }};
  for (const auto& change : changes) {
    Plan plan;
    plan.build.precision.dtype = ElementType::kBFloat16;
    plan.options.attention =
        open_device().is_hopper ? AttentionPreference::kWgmma : AttentionPreference::kMma;
    change(plan);
    EXPECT_NO_THROW(plan.backend()) << &change - changes;
  }
}

TEST_F(CudaModule, HasInt8PagesOfHalfTheSizeAndTheirScales) {
  Plan plan;
  plan.build.precision.cache = CacheFormat::kInt8;
  EXPECT_EQ(plan.backend()->memory().page_bytes, plan.model.layers.size() * 2 * 128 * (64 + 4));
}

TEST_F(CudaModule, NamesTheSizesWhenMemoryRunsOut) {
  const auto backend = Plan().backend();
  const auto pages = static_cast<int>((std::int64_t{4} << 40) / backend->memory().page_bytes);
  EXPECT_THAT([&] { backend->allocate_cache({pages, 1}); },
              fails_with("out of GPU memory", "4096.00 GiB", "KV cache", "is free"));
}

TEST_F(CudaModule, RefusesACacheThatLeavesTheDriverNoRoom) {
  const auto backend = Plan().backend();
  const auto pages = static_cast<int>((memory_info().free_bytes - (32 << 20)) / backend->memory().page_bytes);
  EXPECT_THAT([&] { backend->allocate_cache({pages, 1}); },
              fails_with("out of GPU memory", "the driver needs", "--kv-cache-memory-bytes"));
}

// In a model with no layers.
TEST_F(CudaModule, SamplesMoreRowsMasksAndAdjustmentsThanItHoldsAtOnce) {
  constexpr int kRows = 600;
  Plan plan;
  plan.model.layers.clear();
  plan.model.norm_epsilon = 0;
  plan.options.max_step_rows = kRows;
  const auto backend = plan.backend();
  const Floats table = random_floats(kModuleVocabulary * kHidden, 1, ElementType::kFloat16, 0.3f);
  const Floats norm_weight(kHidden, 1);
  backend->write(0, 0, std::array{view_of(table, kModuleVocabulary)});
  backend->write(1, 0, std::array{view_of(norm_weight)});
  backend->prepare();
  backend->allocate_cache({1, 1});

  // Every other row has a mask, and 30 of the last rows have adjustments. Both ban all tokens but one.
  Batch batch;
  Sampling sampling;
  const auto allowed_token = [](int row) { return row * 7 % kModuleVocabulary; };
  for (int row = 0; row < kRows; ++row) {
    batch.tokens.push_back(row % kModuleVocabulary);
    batch.output_rows.push_back(row);
    SampleRow& sample = sampling.rows.emplace_back(SampleRow{.top_logprobs = 0});
    const int allowed = allowed_token(row);
    if (row % 2 == 1) {
      sample.mask = sampling.mask_count++;
      sampling.masks.resize(sampling.mask_count * mask_words(kModuleVocabulary));
      sampling.masks[sample.mask * mask_words(kModuleVocabulary) + allowed / kMaskWordTokens] =
          mask_bit(allowed);
    } else if (row < kRows - 60) {
      sample.given_token = allowed;
    } else {
      sample.first_adjustment = static_cast<int>(sampling.adjustments.size());
      sample.adjustments = kModuleVocabulary;
      for (int token = 0; token < kModuleVocabulary; ++token) {
        sampling.adjustments.push_back({.token = token, .bias = token == allowed ? 0 : -INFINITY});
      }
    }
  }
  backend->forward(batch);
  backend->finish(sampling);
  const std::span<const SampleResult> results = backend->wait();

  const Floats logits = reference::linear(reference::rms_norm(table, norm_weight, 0), table, kHidden);
  ASSERT_EQ(results.size(), kRows);
  for (int row = 0; row < kRows; ++row) {
    const SampleResult expected =
        reference::sample(std::span(logits).subspan(batch.tokens[row] * kModuleVocabulary, kModuleVocabulary),
                          sampling.rows[row], sampling.adjustments, sampling.masks);
    EXPECT_EQ(results[row].token, allowed_token(row));
    EXPECT_NEAR(results[row].logprob, expected.logprob, 0.01) << row;
  }
}

}  // namespace
}  // namespace quire::cuda
