// Models that embed or classify on CUDA, and several models at once. The suite OnGpus needs two GPUs.
#include <fmt/format.h>

#include "backend/cuda/gpu_backend.h"
#include "tests/engine/tiny_pooling.h"
#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {
namespace {

class CudaPooling : public GpuTest {
 protected:
  EngineOptions model(std::string_view fields) {
    const std::string config = fmt::format(
        R"({{{}, "vocab_size": 200, "num_hidden_layers": 2, "max_position_embeddings": 80, "dtype": "float16"}})",
        fields);
    return {.model = folder_.write(fmt::format("{}/config.json", models_written_++), config).parent_path(),
            .load_format = LoadFormat::kDummy,
            .device = Device::kCuda,
            .threads = 1,
            .max_num_seqs = 4,
            .max_num_batched_tokens = 96,
            .kernel_tuning_seconds = 0};
  }

  // It pools by the mean.
  EngineOptions embedder(int hidden_size = 64) {
    return model(fmt::format(R"("model_type": "bert", "hidden_size": {}, "num_attention_heads": 2,
                                "intermediate_size": 128)",
                             hidden_size));
  }

  // No size is a multiple of 8.
  EngineOptions classifier() {
    return model(R"("model_type": "xlm-roberta", "architectures": ["XLMRobertaForSequenceClassification"],
                    "num_labels": 3, "hidden_size": 52, "num_attention_heads": 2, "intermediate_size": 70)");
  }

  EngineOptions decoder(Task task) {
    EngineOptions options = model(fmt::format(
        R"("model_type": "qwen3", "architectures": ["Qwen3For{}"], "hidden_size": 36, "head_dim": 16,
           "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 64)",
        task == Task::kClassify ? "SequenceClassification" : "CausalLM"));
    options.task = task;
    options.kv_cache_memory_bytes = 1 << 18;
    options.max_num_batched_tokens = 32;  // Some steps then have no output row.
    options.attention_backend = AttentionBackend::kMma;
    return options;
  }

  // There are more inputs than a step takes.
  static PoolingRequest request_for(const EngineInfo& model) {
    PoolingRequest request = inputs_of({5, 70, 1, 17, 2, 3, 9});
    request.use_activation = false;
    if (model.token_types > 0) request.inputs[0] = {{7, 8, 1, 9, 3}, {0, 0, 1, 1, 1}, 2};
    return request;
  }

  // Each input is far from the others' results, so the tolerance is a test.
  static void expect_close(const Vectors& found, const Vectors& wanted, float tolerance) {
    ASSERT_EQ(found.size(), wanted.size());
    for (std::size_t input = 0; input < found.size(); ++input) {
      EXPECT_TRUE(are_close(found[input], wanted[input], 0, tolerance)) << input;
      EXPECT_FALSE(are_close(wanted[input], wanted[(input + 1) % found.size()], 0, 2 * tolerance)) << input;
    }
  }

  static void expect_the_cpus_results_in_any_batch(EngineOptions options, float tolerance = 0.01f) {
    Engine gpu(options);
    const PoolingRequest request = request_for(gpu.info());
    const Vectors found = outputs_of(gpu.pool(request));
    for (const int input : {0, 1, 6}) {
      const PoolingRequest alone{{request.inputs[input]}, {}, false, "nothing is cached"};
      EXPECT_EQ(outputs_of(gpu.pool(alone)).at(0), found[input]) << input;
    }
    options.device = Device::kCpu;
    options.tensor_parallel_size = 1;
    options.attention_backend = AttentionBackend::kAuto;
    expect_close(found, outputs_of(Engine(options).pool(request)), tolerance);
  }

  // The first model generates, and each has its own thread.
  static void expect_the_same_bits_at_once(const std::vector<EngineOptions>& options) {
    std::vector<std::unique_ptr<StepLoop>> loops;
    for (LoadedModel& loaded : load_models(options)) {
      EXPECT_EQ(loaded.options.beside_generation, !loops.empty());
      loops.push_back(std::make_unique<StepLoop>(std::move(loaded)));
    }
    const auto others = std::span(loops).subspan(1);
    const Request chat{.prompts = {random_tokens(9, 1)},
                       .sampling = {.seed = 1},
                       .max_tokens = 12,
                       .ignore_eos = true,
                       .logprobs = 2};
    const Answer wanted = generate(*loops[0], chat);
    std::vector<Vectors> alone;
    for (const auto& loop : others) alone.push_back(outputs_of(loop->pool(request_for(loop->info()))));

    RequestHandle answer = loops[0]->submit(chat);
    std::vector<RequestHandle> jobs;
    for (const auto& loop : others) jobs.push_back(loop->pool(request_for(loop->info())));
    expect_same(collect(std::move(answer)).at(0), wanted);
    for (std::size_t job = 0; job < jobs.size(); ++job)
      EXPECT_EQ(outputs_of(std::move(jobs[job])), alone[job]);
  }

 private:
  TempFolder folder_;
  int models_written_ = 0;
};

TEST_F(CudaPooling, EncodersAgreeWithTheCpuInAnyBatch) {
  expect_the_cpus_results_in_any_batch(embedder());
  expect_the_cpus_results_in_any_batch(classifier());
}

// The CPU rounds such a GEMM's inputs to 8 bits, and so may the GPU.
TEST_F(CudaPooling, QuantizedEncodersAgreeWithTheCpuInAnyBatch) {
  EngineOptions options = embedder(128);
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kFp8}) {
    options.quantization = quantization;
    expect_the_cpus_results_in_any_batch(options, quantization == Quantization::kFp8 ? 0.16f : 0.06f);
  }
}

TEST_F(CudaPooling, DecodersAgreeWithTheCpuInAnyBatch) {
  expect_the_cpus_results_in_any_batch(decoder(Task::kEmbed));
  EngineOptions options = decoder(Task::kClassify);
  options.async_scheduling = false;
  expect_the_cpus_results_in_any_batch(options);
}

// cuBLASLt would leave out the biases.
TEST_F(CudaPooling, AnEncoderKeepsItsBitsWhateverChoosesItsGemms) {
  const TempFolder records;
  setenv("XDG_CACHE_HOME", records.path().c_str(), 1);
  EngineOptions options = embedder();
  options.max_num_batched_tokens = options.max_model_len = 8;
  const auto run = [&] { return outputs_of(Engine(options).pool(inputs_of({8, 1}))); };
  const Vectors untuned = run();
  options.kernel_tuning_seconds = 60;
  options.matmul_backend = MatmulBackend::kCublasLt;
  options.deterministic = false;
  EXPECT_EQ(run(), untuned);
  EXPECT_FALSE(std::filesystem::is_empty(records.path()));
}

TEST_F(CudaPooling, ModelsThatRunAtOnceKeepTheirBits) {
  expect_the_same_bits_at_once({decoder(Task::kGenerate), embedder(), decoder(Task::kEmbed)});
}

// A lower number is a higher priority.
TEST_F(CudaPooling, AModelThatPoolsHasTheLowerPriority) {
  const auto priority_of = [](const EngineOptions& options) {
    const LoadedModel loaded = load_model(options);
    int priority = 0;
    check(cudaStreamGetPriority(static_cast<GpuBackend&>(*loaded.backend).stream(), &priority), "ask");
    return priority;
  };
  EXPECT_GT(priority_of(embedder()), priority_of(decoder(Task::kGenerate)));
}

class PoolingOnGpus : public CudaPooling {
 protected:
  void SetUp() override {
    if (!has_nvidia_device() || count_devices() < 2) GTEST_SKIP() << "fewer GPUs are visible";
  }

  EngineOptions split_decoder(Task task) {
    EngineOptions options = decoder(task);
    options.tensor_parallel_size = 2;
    return options;
  }
};

TEST_F(PoolingOnGpus, ADecoderAgreesWithTheCpuInAnyBatch) {
  expect_the_cpus_results_in_any_batch(split_decoder(Task::kClassify));
}

TEST_F(PoolingOnGpus, ModelsThatRunAtOnceKeepTheirBits) {
  expect_the_same_bits_at_once({split_decoder(Task::kGenerate), split_decoder(Task::kEmbed), classifier()});
}

}  // namespace
}  // namespace quire::cuda
