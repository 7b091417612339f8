#include "serving/choice_decoder.h"

#include <gmock/gmock.h>

#include <array>

namespace quire::serving {
namespace {

using chat::hermes_calls;
using chat::OutputSyntax;
using chat::Part;
using chat::Reasoning;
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
std::vector<std::string> decode(const PreparedRequest& prepared, const std::vector<Token>& tokens,
                                FinishReason finish) {
  const WordTokenizer tokenizer;
  ChoiceDecoder decoder(prepared, tokenizer,
                        StopMatcher(prepared.output.stops, prepared.output.include_stop));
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
  EXPECT_THAT(decode({.output = {.include_stop = true}}, {kHello, kMark}, kStop), ElementsAre(" hello", "!"));
  EXPECT_THAT(decode({.output = {.include_stop = true}}, {kEnd}, kStop), ElementsAre(""));
  EXPECT_THAT(decode({.output = {.include_stop = true, .skip_special_tokens = false}}, {kEnd}, kStop),
              ElementsAre("</s>"));
}

TEST(ChoiceDecoder, FindsNoStopStringWithinMinTokens) {
  const PreparedRequest prepared{.request = {.min_tokens = 2}, .output = {.stops = {"!"}}};
  EXPECT_THAT(decode(prepared, {kMark, kMark, kHello, kMark, kWorld}, FinishReason::kLength),
              ElementsAre("", "!", "! hello", ""));
}

TEST(ChoiceDecoder, FindsAStopStringThatEndsAfterMinTokens) {
  const PreparedRequest prepared{.request = {.min_tokens = 1}, .output = {.stops = {"lo!"}}};
  EXPECT_THAT(decode(prepared, {kHello, kMark, kWorld}, FinishReason::kLength), ElementsAre(" hel", ""));
}

TEST(ChoiceDecoder, ReleasesWhatItHeldAtTheEnd) {
  EXPECT_THAT(decode({.output = {.stops = {"lo!"}}}, {kHello, kAccentStart}, FinishReason::kLength),
              ElementsAre(" hel", "lo\uFFFD"));
}

TEST(ChoiceDecoder, NamesTheStopStringAndReleasesWhatTheParserHeld) {
  const PreparedRequest prepared{.output = {.stops = {"!", "world"}},
                                 .syntax = OutputSyntax{.calls = &hermes_calls()}};
  const WordTokenizer tokenizer;
  const Delta delta = ChoiceDecoder(prepared, tokenizer, StopMatcher(prepared.output.stops, false))
                          .push({.token = ScoredToken{kWorld}});
  EXPECT_EQ(delta.stop, "world");
  EXPECT_EQ(delta.parts.at(0).text, " ");
}

struct Decoded {
  std::vector<Part> parts;
  int reasoning_tokens = 0;
};

// The engine makes a token of each byte, and then ends the choice without one.
Decoded decode_bytes(const PreparedRequest& prepared, std::string_view text) {
  const std::unique_ptr<Tokenizer> tokenizer = byte_tokenizer(300);
  ChoiceDecoder decoder(prepared, *tokenizer, StopMatcher(prepared.output.stops, false));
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
  const PreparedRequest prepared{.output = {.stops = {"!"}},
                                 .syntax = OutputSyntax{.calls = &hermes_calls(), .tools = {"f"}}};
  EXPECT_THAT(
      decode_bytes(prepared, R"(<tool_call>{"name": "f", "arguments": {"a": "!"}}</tool_call>So! More)")
          .parts,
      ElementsAre(testing::Field(&Part::text, R"({"a": "!"})"), testing::Field(&Part::text, "So")));
}

TEST(ChoiceDecoder, CountsEachTokenOfTheReasoningOnce) {
  const PreparedRequest prepared{.syntax = OutputSyntax{.reasoning = Reasoning::kPossible}};
  EXPECT_EQ(decode_bytes(prepared, "<think>a</think>b").reasoning_tokens, 16);
  EXPECT_EQ(decode_bytes(prepared, "<think>a").reasoning_tokens, 8);
  EXPECT_EQ(decode_bytes(prepared, "<thin").reasoning_tokens, 0);
}

TEST(ChoiceDecoder, PlacesEchoedTokensInThePromptsOwnText) {
  const PreparedRequest prepared{.request = {.prompts = {{kBos, kHello, kAccentStart, kAccentEnd, kWorld}},
                                             .logprobs = 2,
                                             .prompt_logprobs = true},
                                 .echoes = {"helloé world"}};
  const WordTokenizer tokenizer;
  const Delta delta =
      ChoiceDecoder(prepared, tokenizer, StopMatcher({}, false))
          .push({.token = ScoredToken{kMark}, .prompt = {{kHello}, {kAccentStart}, {kAccentEnd}, {kWorld}}});
  EXPECT_EQ(delta.text, "helloé world!");
  std::vector<std::pair<int, bool>> places;
  places.reserve(delta.tokens.size());
  for (const PlacedToken& placed : delta.tokens) places.emplace_back(placed.text_offset, placed.scored);
  EXPECT_EQ(places, (decltype(places){{0, false}, {0, true}, {5, true}, {5, true}, {6, true}, {12, true}}));
}

}  // namespace
}  // namespace quire::serving
