#include <gmock/gmock.h>

#include <thread>

#include "engine/mask_workers.h"
#include "tests/engine/tiny_engine.h"
#include "tests/engine/tiny_requests.h"
#include "tests/support/fails_with.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

Request short_request() {
  return {.prompts = {random_tokens(9, 1)}, .sampling = {.seed = 1}, .max_tokens = 40, .logprobs = 1};
}

// The end token reads as "$".
std::string text_of(const Answer& answer) {
  std::string text;
  for (const Token token : answer.tokens) text += token == kTinyEndToken ? '$' : static_cast<char>(token);
  return text;
}

class Constrained : public testing::Test {
 protected:
  StepLoop engine{load_model(tiny_options())};
};

TEST_F(Constrained, EndsOnlyWhereTheGrammarMay) {
  const OutputConstraints some_letters = matching("a{3,9}");
  Request request = short_request();
  request.sampling.logit_bias = {{kTinyEndToken, 100}};
  EXPECT_EQ(text_of(generate(engine, request, some_letters)), "aaa$");
  request.min_tokens = 5;
  EXPECT_EQ(text_of(generate(engine, request, some_letters)), "aaaaa$");
  request.max_tokens = 2;
  request.min_tokens = 0;
  EXPECT_EQ(generate(engine, request, some_letters).finish, FinishReason::kLength);
}

TEST_F(Constrained, EndsWithoutATokenIfNoneMaySaySo) {
  Request too_early = short_request();
  too_early.min_tokens = 9;
  Request endless = short_request();
  endless.ignore_eos = true;
  for (const Request& request : {too_early, endless}) {
    const Answer answer = generate(engine, request, matching("ab"));
    EXPECT_EQ(text_of(answer), "ab");
    EXPECT_EQ(answer.finish, FinishReason::kStop);
  }
}

TEST_F(Constrained, FailsAloneAtADeadEnd) {
  EXPECT_THAT([&] { generate(engine, short_request(), matching("aé")); },
              fails_with("no token of the vocabulary"));
  EXPECT_EQ(text_of(generate(engine, short_request(), matching("ok"))), "ok$");
  EXPECT_EQ(engine.stats().kv_cache_usage, 0);
}

TEST_F(Constrained, ScoresThePromptAsWithoutAGrammar) {
  Request request = short_request();
  request.prompt_logprobs = true;
  Answer constrained = generate(engine, request, matching("ab"));
  EXPECT_EQ(text_of(constrained), "ab$");
  request.max_tokens = 0;
  const Answer free = generate(engine, request);
  constrained.logprobs.resize(free.logprobs.size());
  EXPECT_EQ(constrained.logprobs, free.logprobs);
}

// Each mask takes longer than the one before, until one is over the limit.
OutputConstraints ambiguous() {
  return matching(R"(root ::= e e e e e e e e "!"
e ::= c | e e | e e e | f f
f ::= e | f e | e f
c ::= [a-z])",
                  grammar::Source::Notation::kGbnf);
}

Request endless_request() {
  return {.prompts = {random_tokens(3, 1)},
          .sampling = {.logit_bias = {{'!', -100}}, .seed = 1},
          .max_tokens = 1000};
}

TEST_F(Constrained, FailsAloneWhenAMaskIsOverItsLimit) {
  RequestHandle slow = engine.submit(endless_request(), ambiguous());
  while (engine.late_masks() == 0) std::this_thread::yield();
  EXPECT_EQ(text_of(generate(engine, short_request(), matching("ok"))), "ok$");
  EXPECT_THAT([&] { collect(std::move(slow)); }, fails_with("limit"));
  EXPECT_EQ(engine.stats().kv_cache_usage, 0);
}

TEST_F(Constrained, GoesOnIfTheMaskOfARejectedDraftIsOverItsLimit) {
  const auto task = std::make_shared<MaskTask>(std::make_shared<AcceptedRequest>(
      endless_request(), ambiguous(), nullptr, engine.info(), Channel::Flag(), nullptr));
  MaskWorkers workers({}, {}, [] {});
  const auto fill = [&](const std::vector<Token>& output, const std::vector<Token>& drafts) {
    ASSERT_TRUE(task->start(output, drafts));
    workers.add(task);
    workers.launch();
    while (!task->has(output, drafts)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  fill({}, std::vector<Token>(1000, 'a'));
  EXPECT_FALSE(task->has_failed_after(0));
  EXPECT_TRUE(task->has_failed_after(1000));
  fill({'b'}, {});
  EXPECT_FALSE(task->has_failed_after(0));
  EXPECT_TRUE(allows(task->after(0).bits.data(), 'a'));
}

TEST_F(Constrained, IsCancelledWhileItWaitsForAMask) {
  Request request = endless_request();
  request.n = 8;
  {
    const RequestHandle slow = engine.submit(request, ambiguous());
    while (engine.late_masks() < 16) std::this_thread::yield();
  }
  while (engine.stats().running_sequences > 0) std::this_thread::yield();
  EXPECT_EQ(text_of(generate(engine, short_request(), matching("ok"))), "ok$");
  EXPECT_EQ(engine.stats().kv_cache_usage, 0);
}

// Steps have no patience, and masks are delayed by about a step, or longer until many are late.
void compare_with_late_masks(const std::string& model, const std::string& its_draft_model, int cache_bytes) {
  EngineOptions options = tiny_options();
  options.model = model;
  StepLoop engine(load_model(options));
  const OutputConstraints pattern = matching("([ab]{2}-(ab)?){12}[0-9]");
  Request request = short_request();
  request.prompts = {random_tokens(21, 1), random_tokens(2, 2)};
  request.n = 4;
  request.prompt_logprobs = true;
  const auto start = std::chrono::steady_clock::now();
  const std::vector<Answer> wanted = collect(engine.submit(request, pattern));
  const auto step_time = std::chrono::ceil<std::chrono::microseconds>(
      (std::chrono::steady_clock::now() - start) / *request.max_tokens);

  for (const auto& [depth, drafts, draft_model] :
       {std::tuple(0, 0, std::string()), {1, 0, ""}, {0, 3, ""}, {0, 3, its_draft_model}}) {
    options.block_size = 16;
    options.max_num_batched_tokens = 16;
    options.kv_cache_memory_bytes = cache_bytes;
    options.num_speculative_tokens = drafts;
    options.draft_model = draft_model;
    for (auto delay = step_time; !testing::Test::HasFailure(); delay *= 2) {
      StepLoop hasty(load_model(options), {.depth = depth, .mask_patience = {}, .mask_delay = delay});
      const std::vector<Answer> answers = collect(hasty.submit(request, pattern));
      for (std::size_t choice = 0; choice < wanted.size(); ++choice)
        expect_same(answers[choice], wanted[choice]);
      if (hasty.late_masks() >= 20 && hasty.stats().preemptions > 0) break;
      ASSERT_LT(delay, 64 * step_time) << "masks were not late, or nothing was preempted";
    }
  }
}

TEST(LateMasks, ChangeNoAnswer) {
  compare_with_late_masks(tiny_options().model, tiny_draft_model(), 256 * kTinyTokenBytes);
}

TEST(LateMasks, ChangeNoAnswerWithRecurrentStateOrExperts) {
  compare_with_late_masks(tiny_hybrid_model(), tiny_hybrid_model(2), 2 * 256 * kTinyTokenBytes);
  compare_with_late_masks(tiny_expert_model(), tiny_expert_model(1), 256 * kTinyTokenBytes);
}

using ConstrainedOnDevice = OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(ConstrainedOnDevice);

TEST_P(ConstrainedOnDevice, GivesTheSameAnswerAmongOthersAndWithDrafts) {
  const std::string pattern = "(ab-[ab]){6}[0-9]";
  Request request = short_request();
  request.n = 2;
  Request neighbour = request;
  neighbour.max_tokens = 8;
  EngineOptions options = tiny_options(GetParam().device);
  options.attention_backend = GetParam().attention_backend;
  StepLoop plain(load_model(options));
  const std::vector<Answer> wanted = collect(plain.submit(request, matching(pattern)));
  const Answer wanted_of_neighbour = generate(plain, neighbour);
  EXPECT_THAT(text_of(wanted[0]), testing::MatchesRegex(pattern + "\\$"));
  EXPECT_NE(wanted[0].tokens, wanted[1].tokens);

  options.num_speculative_tokens = 3;
  for (const std::string& draft_model : {std::string(), options.model}) {
    options.draft_model = draft_model;
    StepLoop engine(load_model(options), {.mask_patience = std::chrono::minutes(1)});
    RequestHandle beside = engine.submit(neighbour);
    const std::vector<Answer> answers = collect(engine.submit(request, matching(pattern)));
    for (int choice = 0; choice < 2; ++choice) expect_same(answers[choice], wanted[choice]);
    expect_same(collect(std::move(beside))[0], wanted_of_neighbour);

    // A model that drafts for itself is always right, if it follows the grammar too.
    const EngineStats stats = engine.stats();
    EXPECT_GT(stats.accepted_draft_tokens, 0);
    EXPECT_EQ(stats.accepted_draft_tokens == stats.drafted_tokens, !draft_model.empty());
  }
}

}  // namespace
}  // namespace quire
