// Lists of tokens, processed logprobs, rescoring and seeds.
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "engine/request_checks.h"
#include "sampling/thinking_budget.h"
#include "tests/engine/tiny_requests.h"
#include "tests/support/fails_with.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

using Tokens = std::vector<Token>;

// The vocabulary has padding, which only processed logprobs leave out.
EngineOptions processed_options(Device device = Device::kCpu) {
  EngineOptions options = tiny_options(device);
  options.logprobs_mode = LogprobsMode::kProcessed;
  options.max_logprobs = -1;
  options.tokenizer_vocab_size = kTinyVocab - 10;
  options.block_size = 16;
  return options;
}

bool has_run(const Tokens& tokens, const Tokens& run) { return !std::ranges::search(tokens, run).empty(); }

std::vector<Update> all_updates(RequestHandle handle) {
  std::vector<Update> updates;
  while (!handle.done()) std::ranges::move(handle.next(std::chrono::seconds(1)), std::back_inserter(updates));
  return updates;
}

Request filtered(int seed) {
  Request request = repetitive(20, 30, seed);
  request.sampling.repetition_penalty = 1.1f;
  request.sampling.temperature = 1.3f;
  request.sampling.top_p = 0.95f;
  request.sampling.allowed_token_ids = {5, 6, 7, 8, 9, 'a', 'b', 'c', kTinyEndToken};
  request.sampling.bad_words_token_ids = {{9}, {5, 5, 5}, {6, 7}, {'a', 'a'}};
  request.min_tokens = 12;
  return request;
}

TEST(TokenLists, BanWordsAndAllButTheAllowed) {
  StepLoop engine(load_model(tiny_options()));
  Request request = filtered(1);
  request.max_tokens = request.min_tokens = 200;
  request.prompts[0].back() = 6;
  request.sampling.logit_bias = {{5, 14}, {6, 13}, {7, 13}, {9, 14}, {100, 14}};
  const Tokens output = generate(engine, request).tokens;
  EXPECT_THAT(output, testing::Each(testing::AnyOfArray(request.sampling.allowed_token_ids)));
  for (const Tokens& word : {Tokens{9}, {5, 5, 5}, {6, 7}}) EXPECT_FALSE(has_run(output, word));
  for (const Tokens& word : {Tokens{5, 5}, {7, 6}}) EXPECT_TRUE(has_run(output, word));

  // A word that starts in the prompt is none of the output's.
  request.sampling.logit_bias = {{7, 100}};
  EXPECT_EQ(generate(engine, request).tokens.front(), 7);
  request.sampling.allowed_token_ids = {};
  request.sampling.logit_bias = {{9, 100}, {100, 50}};
  EXPECT_EQ(generate(engine, request).tokens.front(), 100);
}

TEST(TokenLists, NeverFallBackOnABannedToken) {
  StepLoop engine(load_model(tiny_options()));
  Request request{.prompts = {{1}},
                  .sampling = {.allowed_token_ids = {5}, .bad_words_token_ids = {{5, 5}}},
                  .max_tokens = 3};
  EXPECT_THAT([&] { generate(engine, request); },
              testing::ThrowsMessage<InvalidRequest>(testing::HasSubstr("leave no token")));

  const auto check = [&] { check_request(request, {}, engine.info()); };
  request.sampling.bad_words_token_ids = {{5}};
  EXPECT_THAT(check, testing::Throws<InvalidRequest>());
  request.sampling.allowed_token_ids = {5, kTinyEndToken};
  EXPECT_NO_THROW(check());
  request.min_tokens = 1;
  EXPECT_THAT(check, testing::Throws<InvalidRequest>());
}

// Each engine runs them all at once, twice, so the second time from the prefix cache.
TEST(TokenLists, GiveTheSameBitsInACrowdWithDraftsAndRunningAhead) {
  std::vector<std::pair<Request, OutputConstraints>> cases;
  StepLoop alone(load_model(processed_options()));
  std::vector<Answer> wanted;
  for (int seed = 0; seed < 8; ++seed) {
    auto& [request, constraints] =
        cases.emplace_back(filtered(seed), seed % 4 == 1 ? matching("[a-z]{14}") : OutputConstraints());
    if (seed % 4 == 2) request.trace_decode_token_ids = wanted[seed - 2].tokens;
    wanted.push_back(generate(alone, request, constraints));
  }
  EXPECT_EQ(wanted[1].tokens.size(), 15U);
  EXPECT_FALSE(has_run(wanted[1].tokens, {'a', 'a'}));

  for (int style = 0; style < 3; ++style) {
    EngineOptions options = processed_options();
    options.max_num_batched_tokens = 32;
    if (style > 0) options.num_speculative_tokens = 3;
    if (style == 2) options.draft_model = tiny_draft_model();
    StepLoop engine(load_model(options), {.depth = 1});
    for (int round = 0; round < 2; ++round) {
      std::vector<RequestHandle> handles;
      handles.reserve(cases.size());
      for (const auto& [request, constraints] : cases) handles.push_back(engine.submit(request, constraints));
      for (std::size_t i = 0; i < cases.size(); ++i)
        expect_same(collect(std::move(handles[i]))[0], wanted[i]);
    }
    // A crowd may leave no rows for drafts.
    for (std::size_t i = 0; i < cases.size(); ++i)
      expect_same(generate(engine, cases[i].first, cases[i].second), wanted[i]);
    EXPECT_EQ(engine.stats().accepted_draft_tokens > 0, style > 0);
    EXPECT_GT(engine.stats().prefix_cache_hit_tokens, 0);
  }
}

using LogprobsOnDevice = OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(LogprobsOnDevice);

TEST_P(LogprobsOnDevice, ProcessedOnesComeAgainFromATraceAndFromAPrompt) {
  StepLoop engine(load_model(processed_options(GetParam().device)));
  Request request = filtered(1);
  request.max_tokens = request.min_tokens = 4;
  const Answer sampled = generate(engine, request);
  request.sampling.seed = 2;
  request.trace_decode_token_ids = sampled.tokens;
  expect_same(generate(engine, request), sampled);

  request = {
      .prompts = {{3, 4}}, .sampling = {.seed = 1}, .max_tokens = 3, .ignore_eos = true, .logprobs = 0};
  const Answer plain = generate(engine, request);
  request.prompts[0].insert(request.prompts[0].end(), plain.tokens.begin(), plain.tokens.end());
  request.sampling.top_k = 1;  // It is not for the prompt.
  request.max_tokens = 0;
  request.prompt_logprobs = true;
  const std::vector<float> scored = generate(engine, request).logprobs;
  EXPECT_EQ(std::vector(scored.begin() + 1, scored.end()), plain.logprobs);
}

// On CUDA, that many top logprobs take two loads.
TEST_P(LogprobsOnDevice, ThePromptHasItsOwnNumberOfTopOnes) {
  EngineOptions options = tiny_options(GetParam().device);
  options.max_num_batched_tokens = 16;
  options.max_logprobs = 150;
  StepLoop engine(load_model(options));
  const Request request{.prompts = {random_tokens(9, 1)},
                        .max_tokens = 1,
                        .logprobs = 2,
                        .prompt_logprobs = true,
                        .prompt_top_logprobs = 150};
  const Update update = all_updates(engine.submit(request, {})).at(0);
  EXPECT_EQ(update.token.value().top.size(), 2U);
  ASSERT_EQ(update.prompt.size(), 8U);
  for (const ScoredToken& token : update.prompt) {
    ASSERT_EQ(token.top.size(), 150U);
    EXPECT_TRUE(std::ranges::is_sorted(token.top, std::greater(), &Candidate::logprob));
    const auto place = std::ranges::find(token.top, token.id, &Candidate::id);
    EXPECT_EQ(std::min(token.rank, 151), place - token.top.begin() + 1);
    EXPECT_TRUE(place == token.top.end() || place->logprob == token.logprob);
  }
}

TEST(ProcessedLogprobs, AddUpToOneAndKnowThatAForcedTokenIsCertain) {
  StepLoop engine(load_model(processed_options()));
  EngineOptions raw = processed_options();
  raw.logprobs_mode = LogprobsMode::kRaw;
  EXPECT_NE(engine.info().fingerprint, load_model(raw).info.fingerprint);
  Request request = filtered(1);
  request.logprobs = kTinyVocab;
  request.max_tokens = request.min_tokens = 4;
  const OutputConstraints budget{.thinking_budget = std::make_shared<ThinkingBudget>(
                                     ThinkingBudget{.closer = {.text = "!", .special = 150},
                                                    .closing = {150},
                                                    .text_of = [](Token) { return std::string_view(); },
                                                    .tokens = 2,
                                                    .opened = true})};
  const std::vector<Update> updates = all_updates(engine.submit(request, budget));
  for (const Update& update : updates) {
    double total = 0;
    for (const Candidate& top : update.token.value().top) total += std::exp(top.logprob);
    EXPECT_NEAR(total, 1, 1e-5);
    EXPECT_EQ(update.token.value().top.back().logprob, -INFINITY);
  }
  EXPECT_EQ(updates.at(2).token.value().id, 150);
  EXPECT_EQ(updates.at(2).token.value().logprob, 0);
}

TEST(Trace, EndsTheChoiceAndMustFollowTheGrammar) {
  StepLoop engine(load_model(tiny_options()));
  Request request{.prompts = {{1}}, .trace_decode_token_ids = {'a', 'b', 'b'}};
  const Answer answer = generate(engine, request, matching("ab+c"));
  EXPECT_EQ(answer.tokens, request.trace_decode_token_ids);
  EXPECT_EQ(answer.finish, FinishReason::kLength);
  EXPECT_THAT([&] { generate(engine, request, matching("abc")); }, fails_with("does not allow"));
}

TEST(Seeds, EachChoiceTellsOneThatGivesItAgain) {
  StepLoop engine(load_model(tiny_options()));
  for (const auto default_seed : {std::optional<std::uint64_t>(), std::optional<std::uint64_t>(7)}) {
    Request request{.prompts = {{1}, {1}, {1}},
                    .n = 2,
                    .max_tokens = 8,
                    .ignore_eos = true,
                    .default_seed = default_seed};
    std::vector<Tokens> outputs(6);
    std::vector<std::uint64_t> seeds(6);
    for (const Update& update : all_updates(engine.submit(request, {}))) {
      if (outputs[update.choice].empty()) seeds[update.choice] = update.seed;
      outputs[update.choice].push_back(update.token.value().id);
    }
    EXPECT_EQ(std::set(outputs.begin(), outputs.end()).size(), 6U);
    for (int choice = 0; choice < 6; ++choice) {
      EXPECT_TRUE(default_seed || seeds[choice] < kDrawnSeeds);
      request.sampling.seed = seeds[choice];
      EXPECT_EQ(collect(engine.submit(request, {}))[choice].tokens, outputs[choice]);
    }
  }
}

}  // namespace
}  // namespace quire
