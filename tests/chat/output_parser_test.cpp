#include "chat/parsers/output_parser.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "tests/chat/parsing.h"

namespace quire::chat {
namespace {

TEST(OutputParser, SetsReasoningApart) {
  expect_cases(syntax_of(&hermes_calls(), Reasoning::kPossible),
               {{"\n<think>\na\n\n<b>é\n</think>\n\n\n c", "~«a\n\n<b>é»«\n c»"},
                {"<think>\n\n</think>\n\nc", "«c»"},
                {"<think>a\n</thi", "~«a\n</thi»"},
                {"<think>a <tool_call> b\n</think>c", "~«a <tool_call> b»«c»"},
                {R"(<think><tool_call>{"name":"</think>c)", R"(~«<tool_call>{"name":"»«c»)"}});
  expect_only_text(syntax_of(nullptr, Reasoning::kPossible), {" a <think>b</think>", "\n ", " <thin"});
  expect_cases(syntax_of(&llama3_calls(), Reasoning::kOpened),
               {{"a\n", "~«a\n»"}, {"a</think>\n\n{\"name\": \"f\", \"parameters\": {}}", "~«a»f«{}»"}});
}

TEST(OutputParser, ReadsOtherThinkTags) {
  OutputSyntax syntax = syntax_of(&gemma4_calls(), Reasoning::kPossible);
  syntax.tags = &kGemma4Tags;
  expect_cases(syntax, {{"<|channel>thought\na\n<channel|>\nb", "~«a»«\nb»"},
                        {"<|channel>thought<channel|>b", "«b»"},
                        {"<|channel>though so", "~«though so»"}});
  syntax.tags = &kMistralTags;
  syntax.calls = &mistral_named_calls();
  expect_cases(syntax, {{"[THINK]a[/THINK]b[TOOL_CALLS]f[ARGS]{}", "~«a»«b»f«{}»"}});
}

TEST(OutputParser, TakesACallInAnUnclosedThoughtForACall) {
  for (const CallFormat* format : call_formats()) {
    if (!format->may_start_in_reasoning()) continue;
    const std::string call = written(*format, {{.name = "f", .arguments = {{"n", 1}}}});
    expect_parts(syntax_of(format, Reasoning::kOpened), "a\n" + call, R"(~«a»f«{"n": 1}»)");
    expect_parts(syntax_of(format, Reasoning::kPossible), "<think>a" + call + "\n</think>\n\nb",
                 R"(~«a»f«{"n": 1}»«b»)");
  }
}

TEST(OutputParser, GivesOutTextAndArgumentsAsTheyCome) {
  OutputSyntax syntax = syntax_of(&llama3_calls(), Reasoning::kPossible);
  const auto so_far = [&](std::string_view text) {
    std::vector<Part> parts;
    OutputParser(syntax).push(text, parts);
    return shown(parts);
  };
  EXPECT_EQ(so_far("<think>a"), "~«a»");
  EXPECT_EQ(so_far(R"({"age")"), R"(«{"age"»)");
  EXPECT_EQ(so_far(R"({"name": "f", "parameters": {"a": "b)"), R"(f«{"a": "b»)");
  syntax.calls = &qwen_xml_calls();
  EXPECT_EQ(so_far("<tool_call>\n<function=f>\n<parameter=s>\n1\n2"), R"(f«{"s": "1\n2»)");
  EXPECT_EQ(so_far("<function=f><parameter=optional>nulled"), R"(f«{"optional": "nulled»)");
  syntax.calls = &gemma4_calls();
  EXPECT_EQ(so_far(R"(<|tool_call>call:f{a:[<|"|>b)"), R"(f«{"a": ["b»)");
  syntax.calls = &pythonic_calls();
  EXPECT_EQ(so_far("[f(a='b"), R"(f«{"a": "b»)");
  syntax.calls = &harmony_calls();
  EXPECT_EQ(so_far("<|channel|>analysis<|message|>a"), "~«a»");
  EXPECT_EQ(so_far("Hi"), "«Hi»");
}

TEST(OutputParser, ShowsASpecialMarkerOnlyOnRequestAndTakesNoOtherSpellingOfIt) {
  OutputSyntax syntax = syntax_of(&gemma4_calls());
  syntax.special = {{"<|tool_call>", 1}, {R"(<|"|>)", 2}};
  const auto parsed = [&](bool skip_special_tokens, const std::vector<std::string_view>& tokens) {
    OutputParser parser(syntax, skip_special_tokens);
    std::vector<Part> parts;
    for (std::size_t end = 0; const std::string_view token : tokens) {
      end += token.size();
      if (syntax.special.contains(token)) parser.expect_token(end);
      parser.push(token, parts);
    }
    parser.finish(parts);
    return shown(parts);
  };
  const std::vector<std::string_view> unknown = {"<|tool_call>", "call:g{a:", R"(<|"|>)", "b"};
  EXPECT_EQ(parsed(true, unknown), "«call:g{a:b»");
  EXPECT_EQ(parsed(false, unknown), R"(«<|tool_call>call:g{a:<|"|>b»)");
  EXPECT_EQ(parsed(true, {"<|tool_call>call:f{}", "<|tool_call>", "call:f{a:", R"(<|"|>)", R"(b<|"|>)",
                          R"(<|"|>)", "}"}),
            R"(«<|tool_call>call:f{}»f«{"a": "b<|\"|>"}»)");
}

TEST(OutputParser, IsDoneAfterTheOnlyCallAllowed) {
  OutputSyntax syntax = syntax_of(&mistral_named_calls());
  syntax.single_call = true;
  OutputParser parser(syntax);
  std::vector<Part> parts;
  parser.push(R"([TOOL_CALLS]f[ARGS]{"a": {})", parts);
  EXPECT_FALSE(parser.done());
  parser.push("}[TOOL_CALLS]f[ARGS]{}", parts);
  EXPECT_TRUE(parser.done());
  EXPECT_EQ(shown(parts), R"(f«{"a": {}}»)");
}

TEST(OutputParser, IsDoneWhenTheModelAwaitsResults) {
  for (const auto& [format, text] :
       {std::pair(&gemma4_calls(), "<|tool_call>call:f{}<tool_call|><|tool_response>"),
        std::pair(&harmony_calls(), " to=functions.f<|channel|>commentary<|message|>{}<|call|>")}) {
    const OutputSyntax syntax = syntax_of(format);
    OutputParser parser(syntax);
    std::vector<Part> parts;
    parser.push(std::string(text) + "Made up", parts);
    EXPECT_TRUE(parser.done());
    EXPECT_EQ(shown(parts), "f«{}»");
  }
}

// Of the format's markers and syntax, and of the starts of a call.
std::string random_debris(std::mt19937& random, const CallFormat& format, int size) {
  static constexpr std::array kCharacters = {"{",  "}", "[",  "]", "(",       ")",       "<", ">",
                                             "\"", "'", "\\", ",", ";",       ":",       "=", " ",
                                             "\n", "f", "é",  "7", "<think>", "</think>"};
  const std::vector<std::string_view> markers = format.markers();
  const std::string call = written(format, {{.name = "f", .arguments = {{"s", "7"}, {"n", 7}}}});
  std::string text;
  while (size-- > 0) {
    const auto kind = random() % 5;
    if (kind == 0) text += markers[random() % markers.size()];
    if (kind == 1) text += call.substr(0, random() % (call.size() + 8));
    if (kind > 1) text += kCharacters.at(random() % kCharacters.size());
  }
  return text;
}

TEST(OutputParser, ReadsBackAnyCallsThatItsFormatWrites) {
  std::mt19937 random(1);
  for (int round = 0; round < 130; ++round) {
    const CallFormat& format = *call_formats()[round % call_formats().size()];
    const grammar::ObjectSyntax* arguments = format.outline().arguments;
    const auto any_text = [&] {
      const std::string text = random_debris(random, format, static_cast<int>(random() % 4));
      return arguments && !arguments->delimiter.empty() ? replace_all(text, arguments->delimiter, "_") : text;
    };
    std::vector<ToolCall> calls(format.has_channels() ? 1 : 1 + random() % 3);
    for (ToolCall& call : calls) {
      call = {.name = "f",
              .arguments = {{"s", any_text()}, {"n", -1.5}, {"é", {any_text(), nullptr, {{"b", true}}}}}};
    }
    const std::string text = written(format, calls);
    const std::vector<Part> parts = parse(syntax_of(&format), random_cuts(text, random));
    ASSERT_EQ(parts.size(), calls.size()) << text;
    for (std::size_t index = 0; index < calls.size(); ++index)
      ASSERT_EQ(Json::parse(parts[index].text), calls[index].arguments) << text;
  }
}

TEST(OutputParser, LosesNothingOfRandomDebrisHoweverItIsCut) {
  std::mt19937 random(2);
  std::map<const CallFormat*, int> with_calls;
  for (int round = 0; round < 1300; ++round) {
    const CallFormat& format = *call_formats()[round % call_formats().size()];
    const OutputSyntax syntax = syntax_of(&format, round % 3 == 0 ? Reasoning::kOpened : Reasoning::kNone);
    const std::string text = random_debris(random, format, 8);
    const std::vector<Part> parts = parse(syntax, {text});
    ASSERT_EQ(shown(parse(syntax, random_cuts(text, random))), shown(parts)) << text;
    const bool has_call = std::ranges::count(parts, Part::Kind::kToolCall, &Part::kind) > 0;
    with_calls[&format] += has_call;
    // Only an id or a header may have a 7 that is syntax, and only these formats end their output.
    if (format.has_channels() || text.find("[CALL_ID]") != std::string::npos ||
        text.find("<|tool_response>") != std::string::npos)
      continue;
    ASSERT_EQ(std::ranges::count(shown(parts), '7'), std::ranges::count(text, '7')) << text;
    if (has_call || syntax.reasoning != Reasoning::kNone) continue;
    ASSERT_EQ(shown(parts), "«" + text + "»");
  }
  for (const auto& [format, count] : with_calls) EXPECT_GT(count, 4) << format->outline().sign;
}

}  // namespace
}  // namespace quire::chat
