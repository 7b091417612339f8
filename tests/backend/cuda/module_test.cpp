// What only the CUDA backend has: its loader, its memory budget and its bounded buffers.
#include <array>
#include <cstdlib>

#include "tests/backend/cuda/tensor_of.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/support/fails_with.h"

namespace quire::cuda {
namespace {

using CudaModule = GpuTest;

constexpr BackendSpec kSpec{
    .precision = ElementType::kFloat16,
    .attention = {.query_heads = 1, .kv_heads = 1, .head_dim = 64, .page_tokens = 128},
    .layers = 2,
    .hidden_size = 20,
    .mlp_size = 8,
    .vocab_size = 301,
    .max_context = 512,
    .max_step_rows = 300,
    .max_step_slices = 1};

TEST_F(CudaModule, SeesNoDeviceWhenTheEnvironmentHidesThem) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, in which CUDA has not started.
  for (const char* hidden : {"", "-1"}) {
    EXPECT_EXIT((setenv("CUDA_VISIBLE_DEVICES", hidden, 1), std::_Exit(has_nvidia_device())),
                testing::ExitedWithCode(0), "");
  }
}

TEST_F(CudaModule, SizesTheCacheFromItsShareOfTheGpu) {
  BackendSpec spec = kSpec;
  spec.gpu_memory_utilization = 0.25;
  const std::int64_t share = memory_info().total_bytes / 4;
  const std::int64_t bytes = make_cuda_backend(spec)->default_cache_bytes();
  EXPECT_LT(bytes, share);
  EXPECT_GT(bytes, share - (256 << 20));

  spec.gpu_memory_utilization = 1e-6;
  EXPECT_THAT([&] { make_cuda_backend(spec)->default_cache_bytes(); },
              fails_with("no GPU memory is left", "--gpu-memory-utilization 1e-06"));
}

TEST_F(CudaModule, TakesWgmmaOnHopperUnlessToldNotTo) {
  BackendSpec spec = kSpec;
  const DeviceInfo device = open_device();
  EXPECT_THAT(make_cuda_backend(spec)->description(),
              testing::HasSubstr(device.is_hopper ? "wgmma attention" : " mma attention"));
  spec.attention_backend = AttentionBackend::kMma;
  EXPECT_THAT(make_cuda_backend(spec)->description(), testing::HasSubstr(" mma attention"));
}

// A false alarm would refuse a model. Naming an attention kernel makes its failure an error too.
TEST_F(CudaModule, PassesItsSelfTestAtUnusualShapes) {
  const std::function<void(BackendSpec&)> changes[] = {
      [](BackendSpec& spec) { spec.vocab_size = spec.hidden_size = 1; },
      [](BackendSpec& spec) { spec.vocab_size = 2, spec.attention.head_dim = 2; },
      [](BackendSpec& spec) { spec.attention.head_dim = 2, spec.alibi_slopes = {0.5f}; },
      [](BackendSpec& spec) { spec.attention.head_dim = 6, spec.windows = {0, 3}, spec.int8_cache = true; },
      [](BackendSpec& spec) { spec.attention = {6, 3, 256, 16}, spec.int8_cache = true; },
      [](BackendSpec& spec) { spec.attention = {17, 1, 80, 32}, spec.vocab_size = 262144; },
      [](BackendSpec& spec) { spec.hidden_size = 4099, spec.quantized_weights = true; }};
  for (const auto& change : changes) {
    BackendSpec spec = kSpec;
    spec.precision = ElementType::kBFloat16;
    spec.attention_backend = open_device().is_hopper ? AttentionBackend::kWgmma : AttentionBackend::kMma;
    change(spec);
    EXPECT_NO_THROW(make_cuda_backend(spec)) << &change - changes;
  }
}

TEST_F(CudaModule, HasInt8PagesOfHalfTheSizeAndTheirScales) {
  BackendSpec spec = kSpec;
  spec.int8_cache = true;
  EXPECT_EQ(make_cuda_backend(spec)->page_bytes(), kSpec.layers * 2 * 128 * (64 + 4));
}

TEST_F(CudaModule, NamesTheSizesWhenMemoryRunsOut) {
  const auto backend = make_cuda_backend(kSpec);
  const auto pages = static_cast<int>((std::int64_t{4} << 40) / backend->page_bytes());
  EXPECT_THAT([&] { backend->allocate_cache(pages, Floats(64)); },
              fails_with("out of GPU memory", "4096.00 GiB", "KV cache", "is free"));
}

TEST_F(CudaModule, RefusesACacheThatLeavesTheDriverNoRoom) {
  const auto backend = make_cuda_backend(kSpec);
  const auto pages = static_cast<int>((memory_info().free_bytes - (32 << 20)) / backend->page_bytes());
  EXPECT_THAT([&] { backend->allocate_cache(pages, Floats(64)); },
              fails_with("out of GPU memory", "the driver needs", "--kv-cache-memory-bytes"));
}

TEST_F(CudaModule, SamplesMoreRowsMasksAndAdjustmentsThanItHoldsAtOnce) {
  const auto backend = make_cuda_backend(kSpec);
  const Floats table_values = random_floats(kSpec.vocab_size * kSpec.hidden_size, 1, kSpec.precision, 0.3f);
  const Floats gain_values(kSpec.hidden_size, 1);
  const auto table = backend->load_matrix(std::array{tensor_of(table_values, kSpec.hidden_size)},
                                          WeightFormat::kPlain, Cut::kVocabulary);
  const auto gain = backend->load_vector(tensor_of(gain_values, kSpec.hidden_size), Cut::kNone);
  const auto residual = backend->allocate(BufferRole::kResidual);
  const auto normed = backend->allocate(BufferRole::kNormed);
  backend->define_step(
      [&] {
        backend->embed(*table, *residual);
        backend->add_rms_norm(*residual, nullptr, *gain, 0, *normed);
      },
      *normed, *table);
  backend->allocate_cache(3, Floats(kSpec.max_context * kSpec.attention.head_dim));

  // Every third row has a mask, and 40 of the last rows have adjustments. Both ban all tokens but one.
  Batch batch{.slices = {{.tokens = kSpec.max_step_rows}}, .page_ids = {0, 1, 2}};
  const auto allowed_token = [](int row) { return row * 7 % kSpec.vocab_size; };
  for (int row = 0; row < kSpec.max_step_rows; ++row) {
    batch.tokens.push_back(row);
    batch.output_rows.push_back(row);
    SampleRow sample{.top_logprobs = 0, .first_adjustment = static_cast<int>(batch.adjustments.size())};
    if (row % 3 == 1) {
      sample.mask = batch.mask_count++;
    } else if (row < kSpec.max_step_rows - 60) {
      sample.given_token = allowed_token(row);
    } else {
      sample.adjustments = kSpec.vocab_size;
      for (int token = 0; token < kSpec.vocab_size; ++token) {
        batch.adjustments.push_back({.token = token, .bias = token == allowed_token(row) ? 0 : -INFINITY});
      }
    }
    batch.samples.push_back(sample);
  }
  backend->start_step(batch);
  for (int row = 0; row < kSpec.max_step_rows; ++row) {
    if (batch.samples[row].mask == SampleRow::kNoMask) continue;
    batch.masks.resize(batch.masks.size() + mask_words(kSpec.vocab_size));
    const int token = allowed_token(row);
    batch.masks.end()[token / kMaskWordTokens - mask_words(kSpec.vocab_size)] = mask_bit(token);
  }
  backend->sample();
  const std::span<const SampleResult> results = backend->finish_step();

  const Floats logits =
      reference::linear(reference::rms_norm(table_values, gain_values, 0), table_values, kSpec.hidden_size);
  ASSERT_EQ(results.size(), batch.samples.size());
  for (int row = 0; row < kSpec.max_step_rows; ++row) {
    const SampleResult expected =
        reference::sample(std::span(logits).subspan(row * kSpec.vocab_size, kSpec.vocab_size),
                          batch.samples[row], batch.adjustments, batch.masks);
    EXPECT_EQ(results[row].token, allowed_token(row));
    EXPECT_NEAR(results[row].logprob, expected.logprob, 0.01) << row;
  }
}

}  // namespace
}  // namespace quire::cuda
