#include <atomic>
#include <cmath>
#include <functional>
#include <set>
#include <thread>

#include "base/machine.h"
#include "tests/engine/tiny_engine.h"
#include "tests/support/fails_with.h"

namespace quire {
namespace {

class Requests : public testing::Test {
 protected:
  Engine engine{tiny_options()};
  Request request{.prompts = {random_tokens(10, 1)}, .sampling = {.temperature = 0}, .max_tokens = 5};
};

TEST_F(Requests, EndAtAnEndTokenUnlessItIsIgnoredOrTooEarly) {
  request.sampling.logit_bias = {{kTinyEndToken, 100}, {9, 50}};
  EXPECT_EQ(generate(engine, request).tokens, std::vector{kTinyEndToken});
  request.min_tokens = 2;
  const Answer late = generate(engine, request);
  EXPECT_EQ(late.tokens, (std::vector{9, 9, kTinyEndToken}));
  EXPECT_EQ(late.finish, FinishReason::kStop);
  request.ignore_eos = true;
  EXPECT_EQ(generate(engine, request).finish, FinishReason::kLength);
  request.stop_token_ids = {kTinyEndToken};
  EXPECT_EQ(generate(engine, request).tokens, late.tokens);
}

TEST_F(Requests, SampleEqualPromptsIndependentlyUnlessTheyHaveASeed) {
  request = {.prompts = {{5}, {5}, {5}}, .n = 2, .max_tokens = 12, .ignore_eos = true};
  const auto outputs = [&] {
    std::set<std::vector<Token>> distinct;
    for (const Answer& answer : collect(engine.submit(request))) distinct.insert(answer.tokens);
    return distinct;
  };
  EXPECT_EQ(outputs().size(), 6U);
  EXPECT_NE(outputs(), outputs());
  request.default_seed = 3;
  const auto by_default = outputs();
  EXPECT_EQ(by_default.size(), 6U);
  EXPECT_EQ(outputs(), by_default);
  request.sampling.seed = 3;
  request.default_seed = 4;
  EXPECT_THAT(outputs(), testing::AllOf(testing::SizeIs(2), testing::IsSubsetOf(by_default)));
}

TEST_F(Requests, AreGreedyWithATopPOfZero) {
  const Answer greedy = generate(engine, request);
  request.sampling = {.temperature = 2, .top_p = 0};
  EXPECT_EQ(generate(engine, request).tokens, greedy.tokens);
}

TEST_F(Requests, WithoutMaxTokensFillTheContext) {
  request = {.prompts = {random_tokens(1020, 1)}, .ignore_eos = true};
  EXPECT_EQ(generate(engine, request).tokens.size(), 4U);
}

TEST_F(Requests, CanScoreAFullContextWithoutGenerating) {
  request = {
      .prompts = {random_tokens(1024, 1), {5}}, .max_tokens = 0, .logprobs = 0, .prompt_logprobs = true};
  const std::vector<Answer> answers = collect(engine.submit(request));
  EXPECT_EQ(answers[0].logprobs.size(), 1023U);
  EXPECT_TRUE(answers[0].tokens.empty());
  EXPECT_TRUE(answers[1].logprobs.empty());
  EXPECT_EQ(answers[1].finish, FinishReason::kLength);
}

TEST_F(Requests, AreCountedOnceForEachPrompt) {
  request = {.prompts = {random_tokens(70, 1)}, .n = 3, .max_tokens = 4, .ignore_eos = true};
  collect(engine.submit(request));
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.prompt_tokens, 70);
  EXPECT_EQ(stats.generated_tokens, 12);
  EXPECT_EQ(stats.prefix_cache_hit_tokens, 2 * 64);
  EXPECT_EQ(stats.running_sequences + stats.waiting_sequences, 0);
}

TEST_F(Requests, StopWorkingWhenDropped) {
  request = {.prompts = {{1}}, .n = 128, .ignore_eos = true};
  engine.submit(request).next(std::chrono::seconds(10));
  while (engine.stats().running_sequences + engine.stats().waiting_sequences > 0) std::this_thread::yield();
  EXPECT_LT(engine.stats().generated_tokens, 128 * 1023);
  EXPECT_EQ(engine.stats().kv_cache_usage, 0);
}

TEST_F(Requests, CanCancelOneChoice) {
  request.n = 2;
  request.ignore_eos = true;
  Generation generation = engine.submit(request);
  generation.cancel(0);
  const std::vector<Answer> answers = collect(std::move(generation));
  EXPECT_TRUE(answers[0].tokens.empty());
  EXPECT_EQ(answers[1].tokens.size(), 5U);
}

TEST_F(Requests, AreRefusedByTheFieldAtFault) {
  const std::vector<std::pair<std::string, std::function<void(Request&)>>> faults = {
      {"prompt", [](Request& r) { r.prompts = {}; }},
      {"prompt", [](Request& r) { r.prompts = {{}}; }},
      {"prompt", [](Request& r) { r.prompts = {{kTinyVocab}}; }},
      {"prompt", [](Request& r) { r.prompts = {random_tokens(1024, 1)}; }},
      {"n", [](Request& r) { r.n = 129; }},
      {"max_tokens", [](Request& r) { r.max_tokens = 1015; }},
      {"max_tokens", [](Request& r) { r.max_tokens = std::numeric_limits<int>::max(); }},
      {"min_tokens", [](Request& r) { r.min_tokens = 6; }},
      {"logprobs", [](Request& r) { r.logprobs = 21; }},
      {"stop_token_ids", [](Request& r) { r.stop_token_ids = {-1}; }},
      {"logit_bias", [](Request& r) { r.sampling.logit_bias = {{1, 101}}; }},
      {"temperature", [](Request& r) { r.sampling.temperature = NAN; }},
      {"top_p", [](Request& r) { r.sampling.top_p = -0.1f; }},
      {"repetition_penalty", [](Request& r) { r.sampling.repetition_penalty = 0; }}};
  for (const auto& [field, spoil] : faults) {
    Request bad = request;
    spoil(bad);
    EXPECT_THAT([&] { engine.submit(bad); },
                testing::Throws<InvalidRequest>(testing::Property(&InvalidRequest::field, field)));
  }
}

TEST(Engine, FailsOpenRequestsWhenItIsDestroyed) {
  Generation generation = Engine(tiny_options()).submit({.prompts = {{1}}, .n = 128, .ignore_eos = true});
  EXPECT_THAT([&] { collect(std::move(generation)); }, fails_with("shut down"));
}

TEST(Engine, LowersTheContextToTheCacheUnlessItWasAskedFor) {
  EngineOptions options = tiny_options();
  options.kv_cache_memory_bytes = 100 * kTinyTokenBytes;
  EXPECT_EQ(Engine(options).info().max_model_len, 96);
  options.max_model_len = 97;
  EXPECT_THAT([&] { Engine{options}; }, fails_with("--max-model-len is 97", "holds 96 tokens"));
}

TEST(Engine, RefusesWhatHostMemoryCannotHold) {
  EngineOptions options = tiny_options();
  options.kv_cache_memory_bytes = std::int64_t{1} << 50;
  EXPECT_THAT([&] { Engine{options}; }, fails_with("--kv-cache-memory-bytes is 1048576.00 GiB"));

  const TempFolder huge;
  huge.write("config.json", R"({"model_type": "llama", "dtype": "float16", "hidden_size": 131072,
    "intermediate_size": 131072, "num_attention_heads": 1024, "num_hidden_layers": 1024})");
  options.model = huge.path();
  EXPECT_THAT([&] { Engine{options}; },
              fails_with("the weights take 229391.62 GiB", "even with --quantization int4"));

  constexpr std::int64_t kLayerBytes = 2 * 8192 * (4 * 8192 + 3 * 11008);
  huge.write("config.json",
             R"({"model_type": "llama", "dtype": "float16", "hidden_size": 8192, "vocab_size": 1,
    "num_hidden_layers": )" +
                 std::to_string(available_memory_bytes() * 5 / 2 / kLayerBytes) + "}");
  EXPECT_THAT([&] { Engine{options}; },
              fails_with("is available; they would fit with --quantization int4 ("));
}

TEST(Engine, FingerprintFollowsPrecisionButNotScheduling) {
  EngineOptions options = tiny_options();
  const std::string fingerprint = Engine(options).info().fingerprint;
  options.threads = 2;
  options.block_size = 64;
  options.max_num_seqs = 3;
  EXPECT_EQ(Engine(options).info().fingerprint, fingerprint);
  options.dtype = DType::kFloat32;
  EXPECT_NE(Engine(options).info().fingerprint, fingerprint);
}

TEST(Engine, RefusesSpeculationThatCannotWork) {
  EngineOptions options = tiny_options();
  for (const int drafts : {-1, 33}) {
    options.num_speculative_tokens = drafts;
    EXPECT_THAT([&] { Engine{options}; }, fails_with("--num-speculative-tokens must be from 0 to 32"));
  }
  options.num_speculative_tokens = 0;
  const TempFolder draft;
  options.draft_model = draft.path();
  draft.write("config.json", R"({"model_type": "llama", "vocab_size": 201})");
  EXPECT_THAT([&] { Engine{options}; }, fails_with("--draft-model", "200 tokens, but has one of 201"));
  draft.write("config.json", R"({"model_type": "llama", "vocab_size": 200, "hidden_size": 131072,
    "intermediate_size": 131072, "num_attention_heads": 1024, "num_hidden_layers": 1024})");
  EXPECT_THAT([&] { Engine{options}; }, fails_with("the weights take"));
}

TEST(Engine, NeverDrawsPaddingOfWhichADraftModelMayHaveMoreOrLess) {
  const Request request{.prompts = {{199, 1, 199}},
                        .sampling = {.logit_bias = {{199, 100}, {7, 50}}, .temperature = 0},
                        .max_tokens = 9};
  const TempFolder draft;
  EngineOptions options = tiny_options();
  options.tokenizer_vocab_size = 150;
  options.draft_model = draft.path();
  for (const std::string vocab_size : {"150", "300"}) {
    draft.write("config.json", R"({"model_type": "llama", "hidden_size": 32, "intermediate_size": 32,
      "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": )" +
                                   vocab_size + "}");
    Engine engine(options);
    EXPECT_EQ(generate(engine, request).tokens, std::vector(9, 7));
    EXPECT_GT(engine.stats().accepted_draft_tokens, 0);
  }
}

TEST(Engine, LearnsThePaddingAndTheEndOfATurnFromTheTokenizer) {
  const TempFolder folder;
  EngineOptions options = tiny_options();
  std::filesystem::copy(options.model, folder.path());
  options.model = folder.path();
  folder.write("tokenizer_config.json", R"({"eos_token": "<end>"})");
  folder.write("tokenizer.json", R"({"decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1, "c": 2, "<end>": 3}}})");
  const auto favouring = [&](std::map<Token, float> biases) {
    Engine engine(options);
    const SamplingParams sampling{.logit_bias = std::move(biases), .temperature = 0};
    return generate(engine, {.prompts = {{0}}, .sampling = sampling, .max_tokens = 2}).tokens;
  };
  EXPECT_EQ(favouring({{4, 100}, {3, 50}}), std::vector{3});
  options.tokenizer_vocab_size = 5;
  EXPECT_EQ(favouring({{4, 100}}), (std::vector{4, 4}));
  EXPECT_EQ(favouring({{3, 100}}), std::vector{3});

  folder.write("tokenizer.json", R"({"model": {"type": "WordLevel"}})");
  EXPECT_THAT([&] { Engine{options}; }, fails_with("WordLevel", "set end_of_turn_tokens"));
  options.end_of_turn_tokens = std::vector{9, kTinyVocab};
  EXPECT_EQ(favouring({{9, 100}}), std::vector{9});
  EXPECT_EQ(Engine(options).info().end_tokens, (std::vector{kTinyEndToken, 9}));
}

TEST(Engine, ADraftModelSharesTheCachesBytesAndBacksOffWhenItIsWrong) {
  const TempFolder draft;
  draft.write("config.json", R"({"model_type": "llama", "dtype": "bfloat16", "vocab_size": 200,
    "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 64})");
  EngineOptions options = tiny_options();
  options.draft_model = draft.path();
  options.kv_cache_memory_bytes = 1024 * kTinyTokenBytes;
  Engine engine(options);
  EXPECT_EQ(engine.info().max_model_len, 512);
  generate(engine, {.prompts = {random_tokens(12, 1)}, .sampling = {.temperature = 0}, .ignore_eos = true});
  EXPECT_THAT(engine.stats().drafted_tokens, testing::AllOf(testing::Gt(5), testing::Lt(40)));
}

// More than the engine's own thread wakes. A caller that is not woken would wait for a day.
TEST_F(Requests, WakeACrowdOfCallers) {
  request.max_tokens = 40;
  request.ignore_eos = true;
  std::atomic<int> updates = 0;
  std::vector<std::jthread> callers;
  callers.reserve(32);
  for (int i = 0; i < 32; ++i) {
    callers.emplace_back([&updates, generation = engine.submit(request)]() mutable {
      while (!generation.done()) updates += generation.next(std::chrono::days(1)).size();
    });
  }
  callers.clear();
  EXPECT_EQ(updates, 32 * 40);
}

TEST(Engine, RefusesFloat32OnCuda) {
  EngineOptions options = tiny_options(Device::kCuda);
  options.dtype = DType::kFloat32;
  EXPECT_THAT([&] { Engine{options}; }, fails_with("float32 does not run on CUDA"));
}

}  // namespace
}  // namespace quire
