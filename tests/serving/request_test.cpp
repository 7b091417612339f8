#include "serving/request.h"

#include "serving/footprint.h"
#include "tests/support/byte_prompter.h"
#include "tests/support/fails_with.h"

namespace quire::serving {
namespace {

class Prepare : public testing::Test {
 protected:
  PreparedRequest prepared(TextRequest request) const {
    return prepare(std::move(request), prompter, {}, engine);
  }

  chat::Prompter prompter = byte_prompter("{% for m in messages %}{{ m.role }}:{{ m.content }}|{% endfor %}");
  EngineInfo engine{.vocab_size = 1 << 16, .max_model_len = 20};
};

TEST_F(Prepare, APlainTextIsContinuedOrSaid) {
  for (const bool as_chat : {false, true}) {
    const Input input = plain_input("Hi", as_chat);
    const std::vector<Token> tokens = prepared({input}).request.prompts.at(0);
    EXPECT_EQ(prompter.tokenizer().decode(tokens, false), as_chat ? "user:Hi|" : "Hi");
    EXPECT_EQ(tokenize(input, prompter), tokens);
    EXPECT_EQ(plain_max_tokens(input, prompter, 20), as_chat ? 12 : 18);
    EXPECT_EQ(plain_max_tokens(input, prompter, 999), kPlainPromptMaxTokens);
    // 0xFF would otherwise mark text as the template's own.
    EXPECT_THAT(
        [&] {
          prepared(
              {plain_input("\xFF"
                           "a\xFF",
                           as_chat)});
        },
        fails_with("not valid UTF-8"));
  }
}

TEST_F(Prepare, TheEnginesChecksUseTheCallersNames) {
  const auto blames = [](const char* field, const char* words) {
    return testing::Throws<InvalidRequest>(
        testing::AllOf(testing::Property(&InvalidRequest::field, field),
                       testing::Property(&InvalidRequest::what, testing::HasSubstr(words))));
  };
  TextRequest request{
      .input = plain_input("Hi", true), .params = {.max_tokens = 13}, .names = {.max_tokens = "most"}};
  EXPECT_THAT([&] { prepared(request); },
              blames("most", "The prompt has 8 tokens and most asks for 13 more"));
  request.context_may_end_it = true;
  EXPECT_FALSE(prepared(request).request.max_tokens);

  request.input =
      chat::Conversation{.messages = {{.content = std::string(14, 'a')}}, .messages_field = "input"};
  EXPECT_THAT([&] { prepared(request); }, blames("input", "The prompt has 20 tokens"));
}

TEST_F(Prepare, ATruncatedTextKeepsTheTokensAroundIt) {
  const TempFolder folder;
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "BertTokenizer"})");
  folder.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\nd\n");
  const chat::Prompter framing(PromptEncoder({.model_folder = folder.path(), .may_use_builtin_chat = false}),
                               {}, refuse_request);
  const auto cut = [&](PromptTruncation truncation) {
    const TextRequest request{.input = plain_input("a b c d", false), .truncation = truncation};
    return prepare(request, framing, {}, engine).request.prompts.at(0);
  };
  EXPECT_THAT(cut({4}), testing::ElementsAre(2, 7, 8, 3));
  EXPECT_THAT(cut({4, /*keeps_start=*/true}), testing::ElementsAre(2, 5, 6, 3));
  EXPECT_THAT(cut({1}), testing::ElementsAre(3));
}

TEST_F(Prepare, WhatIsReportedOfPromptsIsCountedBeforeTheWork) {
  TextRequest request{.input = plain_input("abc", false),
                      .params = {.n = 2},
                      .output = {.with_prompt_ids = true, .prompt_logprobs = 4}};
  EXPECT_EQ(ReplySize::of_prompts(prepared(request)).logprobs, 30U);
  EXPECT_EQ(ReplySize::of_prompts(prepared(request)).token_ids, 6U);
  request.output.reports_prompt_once = true;
  EXPECT_EQ(ReplySize::of_prompts(prepared(request)).logprobs, 15U);

  engine.max_model_len = 1 << 20;
  request.input = Completion{.prompts = {{std::vector<Token>(kMaxReplyLogprobs / 5 + 1)}}};
  EXPECT_THAT([&] { prepared(request); }, fails_with("'prompt_logprobs'", "4194304"));
}

TEST_F(Prepare, TotalsOverAllChoicesAreLimitedExactly) {
  engine.max_model_len = 1 << 20;
  const auto with_prompts = [](std::size_t count, std::size_t tokens) {
    return TextRequest{Completion{std::vector(count, Prompt{std::vector<Token>(tokens)})}, {.n = 128}};
  };
  prepared(with_prompts(1, kMaxTokensOfChoices / 128));
  EXPECT_THAT([&] { prepared(with_prompts(1, kMaxTokensOfChoices / 128 + 1)); },
              fails_with("input tokens times 'n'", "33554432"));

  TextRequest biased = with_prompts(32, 1);
  for (Token id = 0; id < 1024; ++id) biased.params.sampling.logit_bias[id] = 1;
  prepared(biased);
  biased.params.sampling.logit_bias[1024] = 1;
  EXPECT_THAT([&] { prepared(biased); }, fails_with("'logit_bias' times", "4194304"));
}

TEST(ReplySize, AReplyThatIsHeldWholeIsLimited) {
  const auto expect_room_for = [](std::size_t count, const Delta& delta) {
    ReplySize size;
    for (std::size_t i = 0; i < count; ++i) size.add(delta);
    size.check();
    size.add(delta);
    EXPECT_THAT([&] { size.check(); }, fails_with("set 'stream'"));
  };
  const std::string mebibyte(1 << 20, 'a');
  expect_room_for(128, {.text = mebibyte});
  expect_room_for(128, {.parts = {{.text = mebibyte}}});
  expect_room_for(kMaxReplyLogprobs / 16, {.tokens = {{.token = {.top = std::vector<Candidate>(15)}}}});
}

}  // namespace
}  // namespace quire::serving
