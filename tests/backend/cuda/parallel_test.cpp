// Tensor parallelism. The suites that end in OnGpus need that many GPUs, and the rest need none.
#include <fmt/format.h>

#include <algorithm>

#include "backend/cuda/peers.h"
#include "backend/folds.h"
#include "engine/memory_fit.h"
#include "model/config.h"
#include "tests/engine/tiny_engine.h"
#include "tests/grammar/support.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/support/fails_with.h"
#include "tests/support/small_model.h"

namespace quire::cuda {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr double kGiB = 1 << 30;

ModelSpec llama_70b() { return read_model_spec(QUIRE_SOURCE_DIR "/models/llama-2-70b"); }

std::vector<Program> programs_of(const ModelSpec& model, int ranks) {
  std::vector<Program> programs(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    programs[rank] = build_in_float16(model, {.page_tokens = 32, .shard = {rank, ranks}}).program;
  }
  return programs;
}

TEST(Partition, ThatIsImpossibleIsRefusedWithThePossibleOnes) {
  EngineOptions options = tiny_options(Device::kCuda);
  options.tensor_parallel_size = 4;
  EXPECT_THAT([&] { Engine{options}; }, fails_with("size is 4", "96 MLP columns allows only 1, 2"));
  options.tensor_parallel_size = 0;
  EXPECT_THAT([&] { Engine{options}; }, fails_with("--tensor-parallel-size must be from 1 to 16"));
  options.tensor_parallel_size = 2;
  options.device = Device::kCpu;
  EXPECT_THAT([&] { Engine{options}; }, fails_with("must be 1 on the CPU"));
}

TEST(MemoryPlan, OfLlama70BNeedsTwoH100s) {
  constexpr std::int64_t kMatrixWeights = 68'976'648'192 - (2 * 80 + 1) * 8192;  // Less the norms.
  constexpr std::int64_t kKvWeights = std::int64_t{80} * 2 * 1024 * 8192;
  const ModelSpec model = llama_70b();
  const auto weights = dummy_weights(ElementType::kFloat16);
  const std::array models{ModelToFit{&model, weights.get()}};
  GpuMemory h100s{
      .free_bytes = std::int64_t{80'500} << 20, .total_bytes = std::int64_t{81'000} << 20, .visible_gpus = 8};
  const auto fit = [&](int ranks) { check_gpu_fit({.tensor_parallel_size = ranks}, models, h100s); };
  const auto bytes = [&](int ranks) { return matrix_bytes(programs_of(model, ranks).front()); };
  for (const int ranks : {2, 4, 8}) {
    EXPECT_EQ(bytes(ranks), 2 * kMatrixWeights / ranks);
    EXPECT_NO_THROW(fit(ranks));
  }
  EXPECT_EQ(bytes(16), 2 * (kMatrixWeights + kKvWeights) / 16);
  EXPECT_THAT([&] { fit(1); },
              fails_with("take 128.48 GiB, but", "with --tensor-parallel-size 2 (64.24 GiB) or"));

  h100s.free_bytes /= 2;
  EXPECT_THAT([&] { fit(2); },
              fails_with("64.24 GiB on each GPU", "with --tensor-parallel-size 4 (32.12 GiB)"));
  h100s.visible_gpus = 2;
  EXPECT_THAT([&] { fit(2); }, fails_with("would fit with --quantization int8 (34.13 GiB)"));
}

TEST(RankThreads, LetNoRankPassAMeetingEarly) {
  RankThreads threads(3, [](int) {});
  std::atomic<int> arrivals = 0;
  threads.run([&](int) {
    for (int round = 1; round <= 50; ++round) {
      ++arrivals;
      threads.meet();
      EXPECT_GE(arrivals, 3 * round);
    }
  });
  EXPECT_EQ(arrivals, 150);
}

TEST(RankThreads, AllLeaveWhenOneFails) {
  std::atomic<int> left = 0;
  RankThreads threads(3, [&](int) { ++left; });
  const auto task = [&](int rank) {
    if (rank == 0) threads.meet();
    if (rank == 1) {
      while (!threads.failed()) std::this_thread::yield();
      threads.check();
    }
    std::this_thread::sleep_for(5ms);  // So that the first sleeps by now.
    throw std::runtime_error("broken");
  };
  EXPECT_THAT([&] { threads.run(task); }, fails_with("GPU 2: broken"));
  EXPECT_THAT([&] { threads.run([](int) { ADD_FAILURE(); }); }, fails_with("GPU 2: broken"));
  while (left < 3) std::this_thread::yield();  // Before the destructor, or freeing a weight would hang.
}

TEST(RankThreads, EndTheProcessIfOneNeverReturns) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto hang = [](int) { std::this_thread::sleep_for(1h); };
  const auto rest = [](int) {};
  const RankLimits limits{.task = 50ms, .leaving = 50ms};
  EXPECT_EXIT(RankThreads(2, rest, limits).run(hang), testing::ExitedWithCode(1),
              "quire: GPU 0: no answer after 0.05 s.*2 of 2 GPUs did not stop");
  EXPECT_EXIT(RankThreads(2, hang, limits), testing::ExitedWithCode(1), "quire: shutting down; 2 of 2 GPUs");
}

class OnGpus : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (!has_nvidia_device() || count_devices() < ranks) GTEST_SKIP() << "fewer GPUs are visible";
  }

  const int ranks = GetParam();
};

using SumsOnGpus = OnGpus;
INSTANTIATE_TEST_SUITE_P(Ranks, SumsOnGpus, testing::Values(2, 3, 4));

// Beyond two ranks, the last count takes two exchanges, and its slices are not all of one size.
TEST_P(SumsOnGpus, AreInRankOrderAtEverySize) {
  std::vector<std::unique_ptr<Peers>> peers;
  RankThreads threads(ranks, [&](int rank) { peers[rank].reset(); });
  peers = Peers::create(threads);
  const int most_in_one_exchange = ranks == 3 ? 196'608 : 87'380;
  for (const int count : {4, 1028, most_in_one_exchange, most_in_one_exchange + 8}) {
    std::vector<Floats> values(ranks);
    Floats wanted(count);
    for (int rank = 0; rank < ranks; ++rank) {
      values[rank] = random_floats(count, rank, ElementType::kFloat32);
      std::ranges::transform(wanted, values[rank], wanted.begin(), std::plus());
    }
    threads.run([&](int rank) {
      open_device(rank);
      const DeviceArray own(values[rank]);
      const DeviceArray<float> scratch(Peers::sum_scratch_floats(count));
      threads.meet();
      peers[rank]->sum({own.data(), wanted.size()}, scratch.data(), nullptr);
      const Event summed = make_event();
      check(cudaEventRecord(summed.get()), "record an event");
      peers[rank]->await_event(summed.get());
      EXPECT_TRUE(own.download() == wanted) << count << " values on rank " << rank;
    });
  }
}

using MemoryOnGpus = OnGpus;
INSTANTIATE_TEST_SUITE_P(Ranks, MemoryOnGpus, testing::Values(2, 4, 8));

TEST_P(MemoryOnGpus, HoldOnlyTheirShareOfTheWeights) {
  std::vector<std::unique_ptr<Backend>> backends;
  const auto bytes_taken_and_declared = [&](int layers) {
    const auto programs =
        programs_of(small_model(8192, 1024, std::vector(layers, small_layer(64, 8, 128, 8192))), ranks);
    const std::int64_t before = gpu_memory(ranks).free_bytes;
    backends.push_back(
        make_cuda_backend(programs, {.max_context = 1, .max_step_rows = 1, .max_step_slices = 1}));
    return std::pair(before - gpu_memory(ranks).free_bytes, matrix_bytes(programs.front()));
  };
  const auto [taken_by_one, declared_by_one] = bytes_taken_and_declared(1);
  const auto [taken, declared] = bytes_taken_and_declared(9);
  const auto share = static_cast<double>(declared - declared_by_one);
  EXPECT_NEAR(taken - taken_by_one, share, share / 3);  // A driver allocates in 2 MiB.
}

// All is as in a real start but the weights, of which one layer's stand for all and the rest is only
// allocated.
TEST_P(MemoryOnGpus, OfAnH100LeaveLlama70BItsCache) {
  const double total_gib = static_cast<double>(gpu_memory(ranks).total_bytes) / kGiB;
  if (total_gib < 79) GTEST_SKIP() << "the GPUs are smaller than H100s";
  std::vector<Program> programs = programs_of(llama_70b(), ranks);
  const std::int64_t all_bytes = matrix_bytes(programs.front());
  for (Program& program : programs) {
    for (WeightDecl& weight : std::span(program.weights).subspan(8)) weight.inputs.count = 1;
  }
  const auto backend = make_cuda_backend(programs, {.max_context = 4096,
                                                    .max_step_rows = 4096,
                                                    .max_step_slices = 256,
                                                    .gpu_memory_utilization = 0.9,
                                                    .enforce_eager = true});
  std::vector<DeviceMemory> taken;
  const auto take = [&](int gpu, std::int64_t bytes) {
    open_device(gpu);
    taken.push_back(allocate_device(bytes, "a test"));
  };
  for (int gpu = 0; gpu < ranks; ++gpu) take(gpu, all_bytes - matrix_bytes(programs.front()));
  const std::int64_t page_bytes = backend->memory().page_bytes;
  EXPECT_EQ(page_bytes, 32 * 80 * 2 * (8 / ranks) * 128 * 2);
  const auto cache_bytes = [&] { return backend->memory().default_cache_bytes; };
  const double alone_gib = cache_bytes() / kGiB;
  EXPECT_NEAR(0.9 * total_gib - 128.48 / ranks - alone_gib, 0.6, 0.2);  // Activations and scratch memory.
  RecordProperty("cache_tokens", cache_bytes() / page_bytes * 32);

  take(1, 1 << 30);  // The fullest GPU decides.
  EXPECT_NEAR(cache_bytes() / kGiB, alone_gib - 1, 0.01);
  backend->allocate_cache({static_cast<int>(cache_bytes() / page_bytes), 4096});
}

// With four ranks, a KV head has two copies. Neither the MLP nor the vocabulary divides evenly.
class EngineOnGpus : public OnGpus {
 protected:
  static constexpr std::string_view kLlama = R"("model_type": "llama", "num_key_value_heads": 2)";

  std::string model(std::string_view family, int layers = 2, int query_heads = 8, int hidden_size = 64) {
    const std::string config = fmt::format(
        R"({{{}, "num_hidden_layers": {}, "num_attention_heads": {}, "head_dim": 16, "hidden_size": {},
             "intermediate_size": 168, "vocab_size": 203, "dtype": "float16", "eos_token_id": 2}})",
        family, layers, query_heads, hidden_size);
    return folder.write(fmt::format("{}/config.json", models_written++), config).parent_path();
  }

  static Request request_of(std::vector<std::vector<Token>> prompts) {
    return {.prompts = std::move(prompts),
            .sampling = {.frequency_penalty = 0.5f, .top_k = 50, .seed = 7},
            .max_tokens = 4,
            .ignore_eos = true,
            .logprobs = 2,
            .prompt_logprobs = true};
  }

  // Its tokens lie on both sides of each cut of the vocabulary.
  void expect_what_one_gpu_gives(const std::string& what) {
    Request request = request_of({{0, 55, 56, 103, 104, 111, 112, 159, 160, 202, 7, 7}});
    request.max_tokens = 2;
    const auto run = [&](int gpus) {
      options.tensor_parallel_size = gpus;
      Engine engine(options);
      return std::pair(generate(engine, request), engine.info().fingerprint);
    };
    const auto [wanted, one_fingerprint] = run(1);
    const auto [got, fingerprint] = run(ranks);
    EXPECT_EQ(got.tokens, wanted.tokens) << what;
    EXPECT_TRUE(are_close(got.logprobs, wanted.logprobs, 0, 0.003f)) << what;
    EXPECT_NE(fingerprint, one_fingerprint);
  }

  TempFolder folder;
  int models_written = 0;
  EngineOptions options{.model = model(kLlama),
                        .load_format = LoadFormat::kDummy,
                        .device = Device::kCuda,
                        .threads = 1,
                        .max_model_len = 128,
                        .max_num_seqs = 4,
                        .max_num_batched_tokens = 64,
                        .kv_cache_memory_bytes = 1 << 20,
                        .tensor_parallel_size = ranks,
                        .kernel_tuning_seconds = 0};
};
INSTANTIATE_TEST_SUITE_P(Ranks, EngineOnGpus, testing::Values(2, 4));

TEST_P(EngineOnGpus, MatchesOneGpuInEveryFamily) {
  for (
      const char* family :
      {R"("model_type": "llama", "num_key_value_heads": 4, "attention_bias": true, "tie_word_embeddings": true)",
       R"("model_type": "mistral", "num_key_value_heads": 2, "sliding_window": 5)",
       R"("model_type": "qwen2", "num_key_value_heads": 1)",
       R"("model_type": "qwen3", "num_key_value_heads": 2)",
       R"("model_type": "glm", "num_key_value_heads": 2)", R"("model_type": "baichuan")"}) {
    options.model = model(family, 1);
    expect_what_one_gpu_gives(family);
  }
}

TEST_P(EngineOnGpus, MatchesOneGpuWithEveryKindOfKernel) {
  expect_what_one_gpu_gives("the defaults");
  options.model = model(R"("model_type": "qwen2", "num_key_value_heads": 2)", 1);
  options.quantization = Quantization::kInt4;  // The vocabulary is then in int8.
  options.kv_cache_dtype = KvCacheDType::kInt8;
  expect_what_one_gpu_gives("int4 and an int8 cache");
  options.quantization = Quantization::kNone;
  options.kv_cache_dtype = KvCacheDType::kAuto;
  options.matmul_backend = MatmulBackend::kCublasLt;
  options.deterministic = false;
  options.attention_backend = AttentionBackend::kMma;
  expect_what_one_gpu_gives("cuBLAS and mma attention");
}

// On four GPUs, the crowd's first step is large enough for its sums to take two exchanges.
TEST_P(EngineOnGpus, GivesTheSameBitsInAnyBatch) {
  options.model = model(kLlama, 1, 8, 2048);
  const Request crowd = request_of({random_tokens(37, 1), random_tokens(1, 2), random_tokens(9, 3)});
  Engine together(options);
  const std::vector<Answer> wanted = collect(together.submit(crowd));

  // Alone, without graphs, and in chunks of which some sample nothing.
  options.enforce_eager = true;
  options.max_num_batched_tokens = 16;
  options.block_size = 16;
  Engine alone(options);
  Request one = request_of({crowd.prompts[2]});
  expect_same(generate(alone, one), wanted[2]);
  one.prompts = {crowd.prompts[0]};
  one.prompt_logprobs = false;
  const Answer chunked = generate(alone, one);
  EXPECT_EQ(chunked.tokens, wanted[0].tokens);
  EXPECT_TRUE(std::ranges::equal(chunked.logprobs, std::span(wanted[0].logprobs).last(4 * 3)));
}

TEST_P(EngineOnGpus, GivesTheSameBitsInAnyBatchInFp8) {
  options.model =
      model(R"("model_type": "mixtral", "num_key_value_heads": 4, "num_local_experts": 3)", 1, 8, 128);
  options.quantization = Quantization::kFp8;
  options.kv_cache_dtype = KvCacheDType::kFp8;
  const Request crowd = request_of({random_tokens(21, 1), random_tokens(3, 2)});
  Engine engine(options);
  const Answer wanted = collect(engine.submit(crowd))[1];
  expect_same(generate(engine, request_of({crowd.prompts[1]})), wanted);
}

// The first draft model is split like the target, and the second's three heads keep it on one GPU.
TEST_P(EngineOnGpus, FollowsAGrammarAndChecksDrafts) {
  std::vector<std::string> tokens(203);
  tokens[10] = "a";
  tokens[100] = "b";
  tokens[202] = "c";
  Request request = request_of({random_tokens(5, 1)});
  request.max_tokens = 6;
  const OutputConstraints constraints{.grammar =
                                          grammar::grammar_of(grammar::Source::Notation::kRegex, "([ab]c)+",
                                                              std::make_shared<grammar::Vocabulary>(tokens))};
  options.model = model(kLlama, 1);
  StepLoop plain(load_model(options));
  const Answer wanted = generate(plain, request, constraints);
  const auto a_or_b = testing::AnyOf(10, 100);
  EXPECT_THAT(wanted.tokens, ElementsAre(a_or_b, 202, a_or_b, 202, a_or_b, 202));

  options.num_speculative_tokens = 2;
  for (const std::string& draft : {options.model, model(R"("model_type": "llama")", 1, 3)}) {
    options.draft_model = draft;
    StepLoop engine(load_model(options), {.mask_patience = std::chrono::minutes(1)});
    expect_same(generate(engine, request, constraints), wanted);
    EXPECT_GT(engine.stats().accepted_draft_tokens, 0);
  }
}

TEST_P(EngineOnGpus, NamesTheGpuWhoseMemoryRunsOut) {
  open_device(1);
  const DeviceMemory neighbour =
      allocate_device(memory_info().free_bytes - (std::int64_t{3} << 30), "a test");
  options.kv_cache_memory_bytes = std::int64_t{4} << 30;
  options.block_size = 128;
  EXPECT_THAT([&] { Engine{options}; }, fails_with("GPU 1: out of GPU memory", "KV cache"));
}

}  // namespace
}  // namespace quire::cuda
