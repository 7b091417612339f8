// The loop gives the same bits whether or not it runs one step ahead.
#include <thread>

#include "sampling/thinking_budget.h"
#include "tests/engine/tiny_engine.h"
#include "tests/engine/tiny_requests.h"
#include "tests/support/fails_with.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

constexpr Token kEndOfReasoning = 150;

OutputConstraints reasoning_for(int tokens) {
  return {.thinking_budget = std::make_shared<ThinkingBudget>(
              ThinkingBudget{.closer = {.text = "!", .special = kEndOfReasoning},
                             .closing = {kEndOfReasoning},
                             .text_of = [](Token) { return std::string_view(); },
                             .tokens = tokens,
                             .opened = true})};
}

struct Case {
  Request request;
  OutputConstraints constraints;
};

std::vector<RequestHandle> submit_all(StepLoop& engine, const std::vector<Case>& cases) {
  std::vector<RequestHandle> handles;
  handles.reserve(cases.size());
  for (const auto& [request, constraints] : cases) handles.push_back(engine.submit(request, constraints));
  return handles;
}

void expect_same_choices(const std::vector<Answer>& got, const std::vector<Answer>& wanted) {
  ASSERT_EQ(got.size(), wanted.size());
  for (std::size_t choice = 0; choice < got.size(); ++choice) {
    expect_same(got[choice], wanted[choice]);
    EXPECT_EQ(got[choice].finish, wanted[choice].finish);
  }
}

using RunningAheadOnDevice = OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(RunningAheadOnDevice);

// Each of these needs to know the token before when it samples, or ends before its neighbours unforeseen.
TEST_P(RunningAheadOnDevice, KeepsPenaltiesMinTokensBudgetsGrammarsAndPromptLogprobs) {
  std::vector<Case> cases(5, {repetitive(20, 9, 1)});
  cases[0].request.min_tokens = 3;
  cases[0].request.sampling.logit_bias[kTinyEndToken] = 100;
  cases[1].constraints = matching("(ab){2}[0-9]");
  cases[2].constraints = reasoning_for(4);
  cases[3].request.sampling.frequency_penalty = 2;
  cases[4].request.prompt_logprobs = true;

  EngineOptions options = tiny_options(GetParam().device);
  options.attention_backend = GetParam().attention_backend;
  options.max_num_batched_tokens = 16;
  options.block_size = 16;
  StepLoop plain(load_model(options), {.depth = 0});
  StepLoop ahead(load_model(options), {.depth = 1});
  std::vector<std::vector<Answer>> wanted;
  for (RequestHandle& handle : submit_all(plain, cases)) wanted.push_back(collect(std::move(handle)));
  EXPECT_EQ(wanted[0][0].tokens.size(), 4U);
  EXPECT_EQ(wanted[1][0].tokens.size(), 6U);
  EXPECT_EQ(wanted[2][0].tokens.at(4), kEndOfReasoning);

  std::vector<RequestHandle> handles = submit_all(ahead, cases);
  for (std::size_t i = 0; i < cases.size(); ++i)
    expect_same_choices(collect(std::move(handles[i])), wanted[i]);
  EXPECT_EQ(ahead.stats().generated_tokens, plain.stats().generated_tokens);
  EXPECT_EQ(ahead.stats().prompt_tokens, plain.stats().prompt_tokens);
  EXPECT_EQ(ahead.stats().kv_cache_usage, 0);
}

// The last of each round is cancelled under way. The first goes on from an earlier reply.
void compare_depths_under_pressure(EngineOptions options, int cache_bytes, int step_tokens) {
  options.block_size = 16;
  options.max_model_len = 96;
  StepLoop plain(load_model(options), {.depth = 0});
  options.max_num_batched_tokens = step_tokens;
  options.kv_cache_memory_bytes = cache_bytes;
  StepLoop ahead(load_model(options), {.depth = 1});

  const std::array constraints{OutputConstraints(), OutputConstraints(), matching("[a-c]{3,30}"),
                               reasoning_for(9)};
  std::mt19937 random(step_tokens);
  std::vector<Token> history = {1};
  for (int round = 0; round < 10; ++round) {
    SCOPED_TRACE(round);
    std::vector<Case> cases(4);
    for (Case& one : cases) one = {any_request(random), constraints[random_int(random, 0, 3)]};
    cases.front().request.prompts[0] = history;
    std::vector<RequestHandle> handles = submit_all(ahead, cases);
    for (int reads = random_int(random, 0, 3); reads > 0; --reads) handles.back().next(std::chrono::days(1));
    handles.pop_back();

    for (std::size_t i = 0; i < handles.size(); ++i) {
      const std::vector<Answer> wanted = collect(plain.submit(cases[i].request, cases[i].constraints));
      expect_same_choices(collect(std::move(handles[i])), wanted);
      history = cases[i].request.prompts[0];
      history.insert(history.end(), wanted[0].tokens.begin(), wanted[0].tokens.end());
      history.resize(std::min<std::size_t>(history.size(), 45));
    }
  }
  while (ahead.stats().kv_cache_usage > 0) std::this_thread::yield();
  EXPECT_GT(ahead.stats().preemptions, 0);
  EXPECT_GT(ahead.stats().prefix_cache_hit_tokens, 0);
}

TEST(RunningAhead, ChangesNoAnswerUnderPreemptionCancellationAndCacheHits) {
  EngineOptions options = tiny_options();
  for (const int step_tokens : {5, 64})
    compare_depths_under_pressure(options, 160 * kTinyTokenBytes, step_tokens);
  options.model = tiny_mixed_model();
  compare_depths_under_pressure(options, 128 * 2 * kTinyTokenBytes, 9);
  options.model = tiny_hybrid_model();
  for (const int step_tokens : {5, 64})
    compare_depths_under_pressure(options, 2 * 160 * kTinyTokenBytes, step_tokens);
  options.model = tiny_expert_model();
  compare_depths_under_pressure(options, 160 * kTinyTokenBytes, 9);
}

// The row of the EOS token fills the first page.
TEST(RunningAhead, PublishesAndCountsNothingOfTheRowAfterTheEnd) {
  EngineOptions options = tiny_options();
  options.block_size = 16;
  StepLoop engine(load_model(options), {.depth = 1});
  Request request{.prompts = {random_tokens(15, 1)}, .sampling = {.logit_bias = {{kTinyEndToken, 100}}}};
  EXPECT_EQ(generate(engine, request).tokens, std::vector{kTinyEndToken});
  request.prompts[0].insert(request.prompts[0].end(), {kTinyEndToken, 1});
  EXPECT_EQ(generate(engine, request).cached_tokens, 0);
  EXPECT_EQ(generate(engine, request).cached_tokens, 16);
  EXPECT_EQ(engine.stats().generated_tokens, 3);
  while (engine.stats().step_seconds > 0) std::this_thread::yield();  // The last step drains.
}

TEST(RunningAhead, ASequenceThatFailsTakesNoOtherWithIt) {
  StepLoop engine(load_model(tiny_options()), {.depth = 1});
  Request request = repetitive(9, 200, 1);
  request.ignore_eos = true;
  RequestHandle beside = engine.submit(request);
  EXPECT_THAT([&] { generate(engine, request, matching("aé")); }, fails_with("no token of the vocabulary"));
  StepLoop plain(load_model(tiny_options()), {.depth = 0});
  expect_same(collect(std::move(beside)).at(0), generate(plain, request));
}

}  // namespace
}  // namespace quire
