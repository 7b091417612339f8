#include "sampling/grammar.h"

#include <gmock/gmock.h>

#include "tests/engine/tiny_engine.h"
#include "tests/support/fails_with.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

// The tiny model's ids from 32 to 126 stand for those characters.
std::shared_ptr<const Grammar> regex_grammar(const std::string& pattern) {
  std::vector<std::string> tokens(kTinyVocab);
  for (char character = ' '; character <= '~'; ++character) tokens[character] = character;
  return GrammarCompiler(tokens, 1).compile(R"({"type": "regex", "pattern": ")" + pattern + "\"}");
}

Request following(const std::string& pattern) {
  return {.prompts = {random_tokens(9, 1)},
          .sampling = {.seed = 1},
          .max_tokens = 40,
          .logprobs = 1,
          .grammar = regex_grammar(pattern)};
}

// The end token reads as "$".
std::string text_of(const Answer& answer) {
  std::string text;
  for (const Token token : answer.tokens) text += token == kTinyEndToken ? '$' : static_cast<char>(token);
  return text;
}

class Constrained : public testing::Test {
 protected:
  Engine engine{tiny_options()};
};

TEST_F(Constrained, EndsOnlyWhereTheGrammarMay) {
  Request request = following("a{3,9}");
  request.sampling.logit_bias = {{kTinyEndToken, 100}};
  EXPECT_EQ(text_of(generate(engine, request)), "aaa$");
  request.min_tokens = 5;
  EXPECT_EQ(text_of(generate(engine, request)), "aaaaa$");
  request.max_tokens = 2;
  request.min_tokens = 0;
  EXPECT_EQ(generate(engine, request).finish, FinishReason::kLength);
}

TEST_F(Constrained, EndsWithoutATokenIfNoneMaySaySo) {
  Request too_early = following("ab");
  too_early.min_tokens = 9;
  Request endless = following("ab");
  endless.ignore_eos = true;
  for (const Request& request : {too_early, endless}) {
    const Answer answer = generate(engine, request);
    EXPECT_EQ(text_of(answer), "ab");
    EXPECT_EQ(answer.finish, FinishReason::kStop);
  }
}

TEST_F(Constrained, FailsAloneAtADeadEnd) {
  EXPECT_THAT([&] { generate(engine, following("aé")); }, fails_with("no token of the vocabulary"));
  EXPECT_EQ(text_of(generate(engine, following("ok"))), "ok$");
  EXPECT_EQ(engine.stats().kv_cache_usage, 0);
}

TEST_F(Constrained, ScoresThePromptAsWithoutAGrammar) {
  Request request = following("ab");
  request.prompt_logprobs = true;
  Answer constrained = generate(engine, request);
  EXPECT_EQ(text_of(constrained), "ab$");
  request.grammar = nullptr;
  request.max_tokens = 0;
  const Answer free = generate(engine, request);
  constrained.logprobs.resize(free.logprobs.size());
  EXPECT_EQ(constrained.logprobs, free.logprobs);
}

using ConstrainedOnDevice = OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(ConstrainedOnDevice);

TEST_P(ConstrainedOnDevice, GivesTheSameAnswerAmongOthersAndWithDrafts) {
  const std::string pattern = "(ab-[ab]){6}[0-9]";
  Request request = following(pattern);
  request.n = 2;
  Request neighbour = request;
  neighbour.grammar = nullptr;
  neighbour.max_tokens = 8;
  EngineOptions options = tiny_options(GetParam().device);
  options.attention_backend = GetParam().attention_backend;
  Engine plain(options);
  const std::vector<Answer> wanted = collect(plain.submit(request));
  const Answer wanted_of_neighbour = generate(plain, neighbour);
  EXPECT_THAT(text_of(wanted[0]), testing::MatchesRegex(pattern + "\\$"));
  EXPECT_NE(wanted[0].tokens, wanted[1].tokens);

  options.num_speculative_tokens = 3;
  for (const std::string& draft_model : {std::string(), options.model}) {
    options.draft_model = draft_model;
    Engine engine(options);
    Generation beside = engine.submit(neighbour);
    const std::vector<Answer> answers = collect(engine.submit(request));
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
