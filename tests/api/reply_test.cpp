#include <gmock/gmock.h>

#include <array>
#include <nlohmann/json.hpp>

#include "api/choice_decoder.h"
#include "api/openai_format.h"

namespace quire::api {
namespace {

using testing::ElementsAre;

enum : Token { kBos, kEnd, kHello, kWorld, kAccentStart, kAccentEnd, kMark };

// Like SentencePiece, whose first token carries a space that the text lacks.
class WordTokenizer final : public Tokenizer {
 public:
  std::vector<Token> encode(std::string_view, bool) const override { throw std::logic_error("not needed"); }
  std::vector<Token> encode_chat(const MarkedText&, const ControlTokens&, bool) const override {
    throw std::logic_error("not needed");
  }
  std::string_view bytes_of(Token token) const override { return kPieces.at(token); }
  std::string_view name_of(Token token) const override { return kPieces.at(token); }
  bool is_special(Token token) const override { return token <= kEnd; }
  int vocab_size() const override { return kPieces.size(); }
  std::optional<Token> end_token() const override { return kEnd; }

 private:
  static constexpr std::array<std::string_view, 7> kPieces = {"<s>",  "</s>", " hello", " world",
                                                              "\xC3", "\xA9", "!"};
};

// The text of each Delta, when the engine makes `tokens` and ends with `finish`.
std::vector<std::string> decode(const Job& job, const std::vector<Token>& tokens, FinishReason finish) {
  const WordTokenizer tokenizer;
  ChoiceDecoder decoder(job, tokenizer, StopMatcher(job.stops, job.include_stop));
  std::vector<std::string> texts;
  for (const Token& token : tokens) {
    Update update{.token = ScoredToken{token}};
    if (&token == &tokens.back()) update.finish = finish;
    const Delta delta = decoder.push(update);
    texts.push_back(delta.text);
    if (delta.finish) break;
  }
  return texts;
}

TEST(ChoiceDecoder, ShowsAStopTokenOnlyOnRequest) {
  constexpr FinishReason kStop = FinishReason::kStop;
  EXPECT_THAT(decode({}, {kHello, kMark}, kStop), ElementsAre(" hello", ""));
  EXPECT_THAT(decode({.include_stop = true}, {kHello, kMark}, kStop), ElementsAre(" hello", "!"));
  EXPECT_THAT(decode({.include_stop = true}, {kEnd}, kStop), ElementsAre(""));
  EXPECT_THAT(decode({.include_stop = true, .skip_special_tokens = false}, {kEnd}, kStop),
              ElementsAre("</s>"));
}

TEST(ChoiceDecoder, FindsNoStopStringWithinMinTokens) {
  const Job job{.request = {.min_tokens = 2}, .stops = {"!"}};
  EXPECT_THAT(decode(job, {kMark, kMark, kHello, kMark, kWorld}, FinishReason::kLength),
              ElementsAre("", "!", "! hello", ""));
}

TEST(ChoiceDecoder, FindsAStopStringThatEndsAfterMinTokens) {
  const Job job{.request = {.min_tokens = 1}, .stops = {"lo!"}};
  EXPECT_THAT(decode(job, {kHello, kMark, kWorld}, FinishReason::kLength), ElementsAre(" hel", ""));
}

TEST(ChoiceDecoder, ReleasesWhatItHeldAtTheEnd) {
  EXPECT_THAT(decode({.stops = {"lo!"}}, {kHello, kAccentStart}, FinishReason::kLength),
              ElementsAre(" hel", "lo\uFFFD"));
}

TEST(ChoiceDecoder, NamesTheStopStringAndReleasesWhatTheParserHeld) {
  const Job job{.stops = {"!", "world"}, .syntax = AnswerSyntax{.calls = &kHermesCalls}};
  const WordTokenizer tokenizer;
  const Delta delta =
      ChoiceDecoder(job, tokenizer, StopMatcher(job.stops, false)).push({.token = ScoredToken{kWorld}});
  EXPECT_EQ(delta.stop, "world");
  EXPECT_EQ(delta.parts.at(0).text, " ");
}

struct Decoded {
  std::vector<Part> parts;
  int reasoning_tokens = 0;
};

// The engine makes a token of each byte, and then ends the choice without one.
Decoded decode_bytes(const Job& job, std::string_view text) {
  const std::unique_ptr<Tokenizer> tokenizer = byte_tokenizer(300);
  ChoiceDecoder decoder(job, *tokenizer, StopMatcher(job.stops, false));
  std::vector<Update> updates;
  for (const Token token : tokenizer->encode(text, false)) updates.push_back({.token = ScoredToken{token}});
  updates.push_back({.finish = FinishReason::kStop});
  std::vector<Part> parts;
  for (const Update& update : updates) {
    const Delta delta = decoder.push(update);
    for (const Part& part : delta.parts) append(parts, part);
    if (delta.finish) break;
  }
  return {parts, decoder.reasoning_tokens()};
}

TEST(ChoiceDecoder, FindsNoStopStringInACallsArguments) {
  const Job job{.stops = {"!"}, .syntax = AnswerSyntax{.calls = &kHermesCalls, .tools = {"f"}}};
  EXPECT_THAT(
      decode_bytes(job, R"(<tool_call>{"name": "f", "arguments": {"a": "!"}}</tool_call>So! More)").parts,
      ElementsAre(testing::Field(&Part::text, R"({"a": "!"})"), testing::Field(&Part::text, "So")));
}

TEST(ChoiceDecoder, CountsEachTokenOfAThoughtOnce) {
  const Job job{.syntax = AnswerSyntax{.thinking = Thinking::kPossible}};
  EXPECT_EQ(decode_bytes(job, "<think>a</think>b").reasoning_tokens, 16);
  EXPECT_EQ(decode_bytes(job, "<think>a").reasoning_tokens, 8);
  EXPECT_EQ(decode_bytes(job, "<thin").reasoning_tokens, 0);
}

TEST(ChatFormat, NumbersTheCallsOfEachChoiceInAStream) {
  constexpr Part::Kind kCall = Part::Kind::kCall;
  const Author author;
  const Json body = {{"include_reasoning", false}};
  const auto format = chat_completion_format(Field(body, refuse_request), {.stream = true}, author);
  std::vector<Json> chunks;
  format->add_chunks({.parts = {{kCall, "{}", "f"}, {kCall, "{", "g"}}}, {}, chunks);
  format->add_chunks({.choice = 1, .finish = FinishReason::kStop, .parts = {{Part::Kind::kReasoning, "Hm"}}},
                     {}, chunks);
  format->add_chunks({.finish = FinishReason::kStop, .parts = {{kCall, "}"}}}, {}, chunks);

  const Json calls = chunks.at(0)["choices"][0]["delta"]["tool_calls"];
  EXPECT_NE(calls.at(0).at("id"), calls.at(1).at("id"));
  EXPECT_EQ(
      chunks.at(1)["choices"][0],
      Json::parse(R"({"index": 1, "delta": {"content": ""}, "logprobs": null, "finish_reason": "stop"})"));
  EXPECT_EQ(chunks.at(2)["choices"][0], Json::parse(R"({"index": 0,
              "delta": {"content": null, "tool_calls": [{"function": {"arguments": "}"}, "index": 1}]},
              "logprobs": null, "finish_reason": "tool_calls"})"));
}

TEST(CompletionFormat, PlacesEchoedTokensInThePromptsOwnText) {
  const Job job{.request = {.prompts = {{kBos, kHello, kAccentStart, kAccentEnd, kWorld}},
                            .logprobs = 2,
                            .prompt_logprobs = true},
                .echoes = {"helloé world"}};
  const WordTokenizer tokenizer;
  const Delta delta =
      ChoiceDecoder(job, tokenizer, StopMatcher({}, false))
          .push({.token = ScoredToken{kMark, -5, {{kAccentStart, -1}, {kAccentEnd, -2}}},
                 .finish = FinishReason::kLength,
                 .prompt = {{kHello, -1}, {kAccentStart, -2}, {kAccentEnd, -3}, {kWorld, -4}}});
  const Author author{"m", "f", &tokenizer};
  EXPECT_EQ(
      completion_format(Field(Json::object(), refuse_request), job, author)->whole({delta}, {})["choices"][0],
      Json::parse(R"({"index": 0, "text": "helloé world!", "logprobs": {
              "tokens": ["<s>", " hello", "bytes:\\xc3", "bytes:\\xa9", " world", "!"],
              "token_logprobs": [null, -1, -2, -3, -4, -5],
              "top_logprobs": [null, {" hello": -1}, {"bytes:\\xc3": -2}, {"bytes:\\xa9": -3}, {" world": -4},
                               {"bytes:\\xc3": -1, "bytes:\\xa9": -2, "!": -5}],
              "text_offset": [0, 0, 5, 5, 6, 12]}, "finish_reason": "length"})"));
}

TEST(ErrorBody, IsUtf8AndBlamesTheRightSide) {
  const std::runtime_error failure("bad \xFF byte");
  EXPECT_EQ(status_of(failure), 500);
  EXPECT_EQ(
      body_of(failure).dump(),
      "{\"error\":{\"message\":\"bad \uFFFD byte\",\"type\":\"server_error\",\"param\":null,\"code\":null}}");
  EXPECT_EQ(status_of(InvalidRequest("n", "too many")), 400);
  EXPECT_EQ(status_of(unknown_path("/x")), 404);
}

}  // namespace
}  // namespace quire::api
