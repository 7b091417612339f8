// The same answer every time: tokens and logprobs are compared for equality, never closeness.
#include <algorithm>
#include <utility>

#include "tests/engine/tiny_engine.h"
#include "tests/engine/tiny_requests.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

Request sampled(std::vector<Token> prompt, int max_tokens) {
  return {.prompts = {std::move(prompt)},
          .sampling = {.frequency_penalty = 0.5f, .top_k = 50, .top_p = 0.9f, .seed = 7},
          .max_tokens = max_tokens,
          .ignore_eos = true,
          .logprobs = 2};
}

class Determinism : public OnEachDevice {
 protected:
  static EngineOptions device_options() {
    EngineOptions options = tiny_options(GetParam().device);
    options.attention_backend = GetParam().attention_backend;
    return options;
  }

  static Answer alone(const Request& request) {
    Engine engine(device_options());
    return generate(engine, request);
  }

  EngineOptions options = device_options();
  const Request request =
      sampled(random_tokens(500, 1), 20);  // Ends past position 512, an edge of key tiles.
};
INSTANTIATE_ON_EACH_DEVICE(Determinism);

TEST_P(Determinism, InACrowd) {
  Engine engine(options);
  Request crowd = sampled({}, 30);
  crowd.prompts = {random_tokens(1, 2), random_tokens(9, 3), random_tokens(70, 4), request.prompts[0]};
  crowd.n = 3;
  const std::vector<Answer> answers = collect(engine.submit(crowd));
  for (int prompt = 0; prompt < 4; ++prompt) {
    expect_same(answers[prompt * 3], alone(sampled(crowd.prompts[prompt], 30)));
    EXPECT_NE(answers[prompt * 3].tokens, answers[prompt * 3 + 1].tokens);
  }
}

// As replies end, the steps shrink through several graphs, most of them with padding.
TEST_P(Determinism, WithAndWithoutGraphs) {
  const auto answers = [&](bool enforce_eager) {
    options.enforce_eager = enforce_eager;
    Engine engine(options);
    std::vector<Generation> generations;
    for (int index = 0; index < 11; ++index) {
      Request one = sampled(random_tokens(index == 9 ? 250 : 1 + 3 * index, index), 3 + index);
      one.logprobs = index % 3 == 0 ? std::nullopt : std::optional(index % 4);
      generations.push_back(engine.submit(one));
    }
    std::vector<Answer> all(generations.size());
    std::ranges::transform(generations, all.begin(),
                           [](Generation& one) { return collect(std::move(one)).at(0); });
    return all;
  };
  const std::vector<Answer> wanted = answers(true);
  const std::vector<Answer> got = answers(false);
  for (std::size_t index = 0; index < wanted.size(); ++index) expect_same(got[index], wanted[index]);
}

// Only CUDA has a choice of GEMMs.
TEST_P(Determinism, HasOneFingerprintForEveryBatchInvariantGemm) {
  const auto fingerprint = [&] { return Engine(options).info().fingerprint; };
  const std::string own = fingerprint();
  options.matmul_backend = MatmulBackend::kCublasLt;
  EXPECT_EQ(fingerprint(), own);
  options.deterministic = false;
  EXPECT_EQ(fingerprint() != own, on_cuda());
}

// The whole prompts and their chunks take different tiles, and on CUDA only the crowd's decodes are graphs.
TEST_P(Determinism, WithQuantizedWeights) {
  Request crowd = sampled({}, 4);
  crowd.prompts = {random_tokens(9, 3), random_tokens(70, 4), random_tokens(1, 5)};
  crowd.prompt_logprobs = true;
  std::vector<float> other_logprobs;
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4, Quantization::kFp8}) {
    options = device_options();
    options.quantization = quantization;
    Engine whole(options);
    const std::vector<Answer> wanted = collect(whole.submit(crowd));
    EXPECT_NE(std::exchange(other_logprobs, wanted[1].logprobs), wanted[1].logprobs);

    options.max_num_batched_tokens = 7;
    options.enforce_eager = true;
    options.deterministic = false;  // It has no faster products to offer.
    Engine chunked(options);
    for (int i = 0; i < 3; ++i) {
      Request one = crowd;
      one.prompts = {crowd.prompts[i]};
      expect_same(generate(chunked, one), wanted[i]);
    }
  }
}

// The longer reply crosses position 256, an edge of splits.
TEST_P(Determinism, WithAnInt8Cache) {
  Request crowd = sampled({}, 8);
  crowd.prompts = {random_tokens(253, 4), random_tokens(9, 3)};
  crowd.prompt_logprobs = true;
  options.kv_cache_dtype = KvCacheDType::kInt8;
  Engine whole(options);
  const std::vector<Answer> wanted = collect(whole.submit(crowd));
  Request one = crowd;
  one.prompts = {crowd.prompts[1]};
  EXPECT_NE(alone(one).logprobs, wanted[1].logprobs);

  options.max_num_batched_tokens = 37;
  options.block_size = 16;
  options.enforce_eager = true;
  Engine chunked(options);
  for (int i = 0; i < 2; ++i) {
    one.prompts = {crowd.prompts[i]};
    expect_same(generate(chunked, one), wanted[i]);
  }
}

TEST_P(Determinism, WithAnFp8Cache) {
  Request crowd = sampled({}, 4);
  crowd.prompts = {random_tokens(20, 4), random_tokens(9, 3)};
  const Request one = sampled(crowd.prompts[1], 4);
  options.kv_cache_dtype = KvCacheDType::kFp8;
  Engine whole(options);
  const Answer wanted = collect(whole.submit(crowd))[1];
  EXPECT_NE(alone(one).logprobs, wanted.logprobs);

  options.max_num_batched_tokens = 7;
  Engine chunked(options);
  expect_same(generate(chunked, one), wanted);
}

TEST_P(Determinism, WithAnyChunkSizePageSizeAndThreadCount) {
  Request scored = request;
  scored.prompt_logprobs = true;
  const Answer wanted = alone(scored);
  EXPECT_EQ(wanted.logprobs.size(), (499U + 20) * 3);
  for (const auto [step_tokens, page_tokens, threads] : {std::array{7, 16, 2}, {61, 64, 3}, {200, 128, 5}}) {
    options.max_num_batched_tokens = step_tokens;
    options.block_size = page_tokens;
    options.threads = threads;
    Engine engine(options);
    expect_same(generate(engine, scored), wanted);
  }
}

TEST_P(Determinism, AfterACacheHitOnAPromptAndOnGeneratedTokens) {
  Engine engine(options);
  const Answer first = generate(engine, request);
  const Answer again = generate(engine, request);
  EXPECT_EQ(again.cached_tokens, 480);
  expect_same(again, first);

  Request next_turn = request;
  next_turn.prompts[0].insert(next_turn.prompts[0].end(), first.tokens.begin(), first.tokens.end());
  const Answer continued = generate(engine, next_turn);
  EXPECT_EQ(continued.cached_tokens, 512);
  expect_same(continued, alone(next_turn));
}

// The reply crosses position 256, and its window then leaves that edge of tiles behind.
TEST_P(Determinism, WithAWindowWhosePagesAreFreed) {
  options.model = tiny_windowed_model(2, 21);
  const Request first = sampled(random_tokens(250, 1), 30);
  Engine roomy(options);
  const Answer wanted = generate(roomy, first);
  EXPECT_NE(wanted.logprobs, alone(first).logprobs);
  Request next_turn = sampled(first.prompts[0], 2);
  next_turn.prompts[0].insert(next_turn.prompts[0].end(), wanted.tokens.begin(), wanted.tokens.end());
  next_turn.cache_salt = "apart";
  const Answer wanted_next = generate(roomy, next_turn);

  // Another request evicts the first pages, which the next turn does without.
  options.block_size = 16;
  options.max_num_batched_tokens = 50;
  options.kv_cache_memory_bytes = 288 * kTinyTokenBytes;
  Engine cramped(options);
  expect_same(generate(cramped, first), wanted);
  generate(cramped, sampled(random_tokens(100, 2), 1));
  next_turn.cache_salt.clear();
  const Answer next = generate(cramped, next_turn);
  EXPECT_EQ(next.cached_tokens, 272);
  expect_same(next, wanted_next);
}

TEST_P(Determinism, WithWindowedLayersThatFreeTheirPagesBesideAFullOne) {
  options.model = tiny_mixed_model();
  const Request first = sampled(random_tokens(250, 1), 10);
  Engine roomy(options);
  const Answer wanted = generate(roomy, first);

  options.block_size = 16;
  options.max_num_batched_tokens = 49;
  options.kv_cache_memory_bytes = 160 * 2 * kTinyTokenBytes;
  Engine cramped(options);
  // Of 40 pages, each windowed layer needs 2 for its window and 4 for a chunk. The full one has the rest.
  EXPECT_EQ(cramped.info().kv_cache_pages, 40);
  EXPECT_EQ(cramped.info().max_model_len, 22 * 16);
  expect_same(generate(cramped, first), wanted);
  const Answer again = generate(cramped, first);
  EXPECT_EQ(again.cached_tokens, 240);
  expect_same(again, wanted);
  EXPECT_EQ(cramped.stats().preemptions, 0);
}

TEST_P(Determinism, WithSharedKvOrSinksOverPagesThatAreFreed) {
  const Request first = sampled(random_tokens(106, 1), 4);
  for (const std::string& model : {tiny_shared_kv_model(), tiny_sink_model()}) {
    options = device_options();
    options.model = model;
    options.enforce_eager = true;
    Engine roomy(options);
    const Answer wanted = generate(roomy, first);

    options.block_size = 16;
    options.max_num_batched_tokens = 17;
    options.kv_cache_memory_bytes = 96 * kTinyTokenBytes;  // Less than the prompt takes if no page is freed.
    Engine cramped(options);
    expect_same(generate(cramped, first), wanted);
    const Answer again = generate(cramped, first);
    EXPECT_EQ(again.cached_tokens, 96);
    expect_same(again, wanted);
  }
}

TEST_P(Determinism, AfterPreemption) {
  Request pair = sampled({}, 50);
  pair.prompts = {random_tokens(24, 2), random_tokens(40, 3)};
  pair.prompt_logprobs = true;
  Engine roomy(options);
  const std::vector<Answer> wanted = collect(roomy.submit(pair));

  options.kv_cache_memory_bytes = 128 * kTinyTokenBytes;  // Both prompts fit; both replies do not.
  for (const bool prefix_caching : {true, false}) {
    options.enable_prefix_caching = prefix_caching;
    Engine cramped(options);
    const std::vector<Answer> answers = collect(cramped.submit(pair));
    EXPECT_GT(cramped.stats().preemptions, 0);
    EXPECT_EQ(cramped.stats().kv_cache_usage, 0);
    for (int choice = 0; choice < 2; ++choice) expect_same(answers[choice], wanted[choice]);
  }
}

void expect_drafts_accepted_and_rejected(const EngineStats& stats) {
  EXPECT_GT(stats.accepted_draft_tokens, 0);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_draft_tokens);
  EXPECT_EQ(stats.kv_cache_usage, 0);
}

TEST_P(Determinism, WithDraftsFromLookupOrAModel) {
  Request pair = repetitive(9, 28, 2);
  pair.n = 2;
  pair.sampling.frequency_penalty = 0.1f;
  Engine plain(options);
  const std::vector<Answer> wanted = collect(plain.submit(pair));
  options.num_speculative_tokens = 3;
  for (const std::string& draft_model : {std::string(), tiny_draft_model()}) {
    options.draft_model = draft_model;
    Engine engine(options);
    const std::vector<Answer> answers = collect(engine.submit(pair));
    for (int choice = 0; choice < 2; ++choice) expect_same(answers[choice], wanted[choice]);
    expect_drafts_accepted_and_rejected(engine.stats());
    EXPECT_EQ(engine.info().fingerprint, plain.info().fingerprint);
  }
}

TEST_P(Determinism, WithTheLookupThatIsTheDefaultOnTheCpu) {
  const Request copying = repetitive(9, 28, 2);
  Engine plain(options);
  options.num_speculative_tokens.reset();
  Engine engine(options);
  expect_same(generate(engine, copying), generate(plain, copying));
  EXPECT_EQ(engine.stats().drafted_tokens > 0, options.device == Device::kCpu);
}

constexpr int kCrampedContext = 96;

// Every other request goes on from the last reply, and so reads pages that were written while drafting.
EngineStats compare_under_pressure(EngineOptions options, const std::string& draft_model, int token_bytes,
                                   int step_tokens) {
  options.block_size = 16;
  options.max_model_len = kCrampedContext;
  Engine plain(options);
  options.num_speculative_tokens = 6;
  options.draft_model = draft_model;
  options.max_num_batched_tokens = step_tokens;
  options.kv_cache_memory_bytes = 128 * token_bytes;
  Engine engine(options);

  std::mt19937 random(step_tokens);
  std::vector<Token> history;
  for (int round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    Request request = any_request(random);
    if (round % 2 == 1) request.prompts[0] = history;
    const std::vector<Answer> wanted = collect(plain.submit(request));
    const std::vector<Answer> answers = collect(engine.submit(request));
    for (int choice = 0; choice < request.n; ++choice) {
      expect_same(answers[choice], wanted[choice]);
      EXPECT_EQ(answers[choice].finish, wanted[choice].finish);
    }
    history = request.prompts[0];
    history.insert(history.end(), wanted[0].tokens.begin(), wanted[0].tokens.end());
    history.resize(std::min<std::size_t>(history.size(), 45));
  }
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.generated_tokens, plain.stats().generated_tokens);
  EXPECT_GT(stats.preemptions, 0);
  EXPECT_GT(stats.prefix_cache_hit_tokens, 0);
  return stats;
}

TEST(Speculation, ChangesNoAnswerUnderPressure) {
  EngineOptions options = tiny_options();
  expect_drafts_accepted_and_rejected(compare_under_pressure(options, "", kTinyTokenBytes, 64));
  expect_drafts_accepted_and_rejected(
      compare_under_pressure(options, tiny_draft_model(), kTinyTokenBytes * 3 / 2, 7));
  options.quantization = Quantization::kInt8;
  options.kv_cache_dtype = KvCacheDType::kInt8;
  expect_drafts_accepted_and_rejected(
      compare_under_pressure(options, tiny_draft_model(), kTinyTokenBytes, 16));
}

TEST(Speculation, ChangesNoAnswerWithAWindow) {
  EngineOptions options = tiny_options();
  options.model = tiny_windowed_model(2, 37);
  expect_drafts_accepted_and_rejected(
      compare_under_pressure(options, tiny_windowed_model(1, 40), kTinyTokenBytes * 3 / 2, 7));
  const EngineStats stats = compare_under_pressure(options, options.model, 2 * kTinyTokenBytes, 64);
  EXPECT_EQ(stats.accepted_draft_tokens, stats.drafted_tokens);
}

// Whichever of the two has the windows.
TEST(Speculation, ChangesNoAnswerWithSeveralCacheGroups) {
  EngineOptions options = tiny_options();
  compare_under_pressure(options, tiny_mixed_model(), 3 * kTinyTokenBytes, 7);
  options.model = tiny_mixed_model();
  compare_under_pressure(options, tiny_draft_model(), 3 * kTinyTokenBytes, 7);
  const EngineStats stats = compare_under_pressure(options, options.model, 3 * kTinyTokenBytes, 7);
  EXPECT_GT(stats.drafted_tokens, 100);
  EXPECT_EQ(stats.accepted_draft_tokens, stats.drafted_tokens);
}

// Whichever of the two has the state.
TEST(Speculation, ChangesNoAnswerWithRecurrentState) {
  EngineOptions options = tiny_options();
  compare_under_pressure(options, tiny_hybrid_model(2), 3 * kTinyTokenBytes, 7);
  options.model = tiny_hybrid_model();
  compare_under_pressure(options, tiny_draft_model(), 3 * kTinyTokenBytes, 16);
  expect_drafts_accepted_and_rejected(compare_under_pressure(options, "", 2 * kTinyTokenBytes, 64));
  expect_drafts_accepted_and_rejected(
      compare_under_pressure(options, tiny_hybrid_model(2), 3 * kTinyTokenBytes, 7));
  const EngineStats stats = compare_under_pressure(options, options.model, 4 * kTinyTokenBytes, 9);
  EXPECT_GT(stats.drafted_tokens, 300);
  EXPECT_EQ(stats.accepted_draft_tokens, stats.drafted_tokens);
}

TEST(Speculation, ChangesNoAnswerWithExperts) {
  EngineOptions options = tiny_options();
  options.model = tiny_expert_model();
  expect_drafts_accepted_and_rejected(compare_under_pressure(options, "", kTinyTokenBytes, 64));
  expect_drafts_accepted_and_rejected(
      compare_under_pressure(options, tiny_expert_model(1), kTinyTokenBytes * 3 / 2, 7));
}

// Each drafts for the other.
TEST(Speculation, ChangesNoAnswerWithSharedKvOrSinks) {
  EngineOptions options = tiny_options();
  options.model = tiny_shared_kv_model();
  expect_drafts_accepted_and_rejected(
      compare_under_pressure(options, tiny_sink_model(), 3 * kTinyTokenBytes / 2, 7));
  options.model = tiny_sink_model();
  expect_drafts_accepted_and_rejected(
      compare_under_pressure(options, tiny_shared_kv_model(), 3 * kTinyTokenBytes / 2, 7));
}

// So the draft model's cache, penalties and noise are right after cache hits, preemption and backing off.
TEST(Speculation, AModelAcceptsAllOfItsOwnDrafts) {
  for (const int step_tokens : {4, 64}) {
    const EngineStats stats =
        compare_under_pressure(tiny_options(), tiny_options().model, 2 * kTinyTokenBytes, step_tokens);
    EXPECT_GT(stats.drafted_tokens, 300);
    EXPECT_EQ(stats.accepted_draft_tokens, stats.drafted_tokens);
  }
}

}  // namespace
}  // namespace quire
