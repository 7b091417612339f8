#include "chat/parsers/output_parser.h"

#include <gtest/gtest.h>

#include <array>
#include <nlohmann/json.hpp>
#include <random>

#include "base/json.h"
#include "text/utf8.h"

namespace quire::chat {
namespace {

OutputSyntax syntax_of(const ToolCallSyntax* calls, Reasoning reasoning = Reasoning::kNone) {
  return {.reasoning = reasoning, .calls = calls, .tools = {"f", "get-é"}};
}

std::vector<Part> parse(const OutputSyntax& syntax, const std::vector<std::string_view>& pushes) {
  OutputParser parser(syntax);
  std::vector<Part> whole;
  for (const std::string_view& text : pushes) {
    std::vector<Part> parts;
    parser.push(text, parts);
    if (&text == &pushes.back()) parser.finish(parts);
    for (Part& part : parts) {
      require_utf8(part.text, "a part");
      append(whole, std::move(part));
    }
  }
  return whole;
}

// Text is «so», reasoning ~«so», and a call name«so».
std::string shown(const std::vector<Part>& parts) {
  std::string text;
  for (const Part& part : parts)
    text += (part.kind == Part::Kind::kReasoning ? "~" : part.name) + "«" + part.text + "»";
  return text;
}

void expect_at_every_split(const OutputSyntax& syntax, std::string_view text, const std::string& expected) {
  std::vector<std::string_view> characters = {""};
  for (std::size_t cut = 0; cut < text.size(); cut += characters.back().size()) {
    ASSERT_EQ(shown(parse(syntax, {text.substr(0, cut), text.substr(cut)})), expected)
        << text << " cut at " << cut;
    characters.push_back(text.substr(cut, scan_utf8(text.substr(cut)).size));
  }
  ASSERT_EQ(shown(parse(syntax, characters)), expected) << text;
}

void expect_cases(const OutputSyntax& syntax, const std::vector<std::pair<const char*, const char*>>& cases) {
  for (const auto& [text, expected] : cases) expect_at_every_split(syntax, text, expected);
}

void expect_only_text(const OutputSyntax& syntax, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) expect_at_every_split(syntax, text, "«" + text + "»");
}

TEST(OutputParser, ReadsHermesCalls) {
  expect_cases(
      syntax_of(&kHermesCalls),
      {{"Wait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [1, {}]}}\n</tool_call>\n"
        "<tool_call>\n{\"name\": \"get-é\", \"arguments\": {}}\n</tool_call>\n",
        R"(«Wait.»f«{"a": [1, {}]}»get-é«{}»)"},
       {R"(<tool_call>{"arguments":{"a":1},"name":"get-\u00e9"}</tool_call> So.)", R"(get-é«{"a":1}»« So.»)"},
       {R"(<tool_call>{"name":"f","arguments":{"a":"}</tool_call>\"\\"}}</tool_call>)",
        R"(f«{"a":"}</tool_call>\"\\"}»)"},
       {R"(<tool_call>{"name":"f","arguments":"{\"a\":1}"}</tool_call>)", R"(f«{"a":1}»)"},
       {R"(<tool_call>{"name":"f"} {"name":"f","parameters":{}})", "f«{}»f«{}»"},
       {R"(<<tool_call><tool_call>{"name":"f"}</tool_call>, so)", "«<<tool_call>»f«{}»«, so»"}});
}

TEST(OutputParser, ReadsLlama3Calls) {
  expect_cases(syntax_of(&kLlama3Calls),
               {{R"({"name": "f", "parameters": {"a": 1}})", R"(f«{"a": 1}»)"},
                {R"( <|python_tag|>{"type": "function", "name": "f", "parameters": {}})", "f«{}»"},
                {R"({"name": "f", "parameters": {}}; {"name": "get-é", "arguments": {}})", "f«{}»get-é«{}»"},
                {R"(Wait. <|python_tag|>{"name": "f", "parameters": {}})", "«Wait.»f«{}»"}});
}

TEST(OutputParser, ReadsBothOfMistralsForms) {
  for (const ToolCallSyntax* calls : {&kMistralArrayCalls, &kMistralNamedCalls}) {
    expect_cases(
        syntax_of(calls),
        {{R"([TOOL_CALLS] [{"name": "f", "arguments": {"a": [1]}, "id": "abc"}, {"name": "f", "arguments": {}}])",
          R"(f«{"a": [1]}»f«{}»)"},
         {R"(Wait.[TOOL_CALLS]f[ARGS]{"a": "[ARGS]"}[TOOL_CALLS]get-é[ARGS]{})",
          R"(«Wait.»f«{"a": "[ARGS]"}»get-é«{}»)"},
         {"[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{}[TOOL_CALLS]f{}]", "f«{}»f«{}»«]»"}});
  }
}

TEST(OutputParser, KeepsWhatOnlyLooksLikeACall) {
  expect_only_text(
      syntax_of(&kHermesCalls),
      {"a <tool_cal", " Use <tool_call> and </tool_call>. \n", R"(<tool_call>{"name": "f", "argu)",
       R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)",
       R"(<tool_call>{"name": "f", "arguments": 5}</tool_call>)", "<tool_call>{'name': 'f'}",
       R"(<tool_call>{"arguments": {"a": 1}}</tool_call>)", R"({"name": "f", "arguments": {}})"});
  expect_only_text(syntax_of(&kLlama3Calls),
                   {R"({"name": "f"})", R"( {"name": "f", "age": 3})", R"({"name": "Jo", "parameters": {}})",
                    R"(Write {"name": "f", "parameters": {}})", "<|python_tag|>print(1)", "\n"});
  expect_only_text(syntax_of(&kMistralArrayCalls),
                   {"[TOOL_CALLS]other[ARGS]{}", "[TOOL_CALLS]f[ARGS]\"é\"", "[TOOL_CALLS] []", "a[ARGS]"});
  expect_only_text(syntax_of(nullptr), {R"(<think>a</think><tool_call>{"name": "f"}</tool_call>)"});
}

TEST(OutputParser, KeepsAllOfACallThatBreaksAfterItsStart) {
  expect_cases(syntax_of(&kHermesCalls),
               {{R"(<tool_call>{"name": "f", "arguments": {"a": "b)", R"(f«{"a": "b»)"},
                {R"(<tool_call>{"name": "f", "arguments": {"a": [1}}</tool_call>So)", R"(f«{"a": [1}}»«So»)"},
                {"<tool_call>{\"name\": \"f\", \"arguments\": {}\n</tool_call>", "f«{}»"},
                {R"(<tool_call>{"name": "f", "arguments": {}, "b": 2})", R"(f«{}»«, "b": 2}»)"}});
}

TEST(OutputParser, SetsReasoningApart) {
  expect_cases(syntax_of(&kHermesCalls, Reasoning::kPossible),
               {{"\n<think>\na\n\n<b>é\n</think>\n\n\n c", "~«a\n\n<b>é»«\n c»"},
                {"<think>\n\n</think>\n\nc", "«c»"},
                {"<think>a\n</thi", "~«a\n</thi»"},
                {R"(<think><tool_call>{"name":"f"}</think><tool_call>{"name":"f"})",
                 R"(~«<tool_call>{"name":"f"}»f«{}»)"}});
  expect_only_text(syntax_of(nullptr, Reasoning::kPossible), {" a <think>b</think>", "\n ", " <thin"});
  expect_cases(syntax_of(&kLlama3Calls, Reasoning::kOpened),
               {{"a\n", "~«a\n»"}, {"a</think>\n\n{\"name\": \"f\", \"parameters\": {}}", "~«a»f«{}»"}});
}

TEST(OutputParser, GivesOutTextAndArgumentsAsTheyCome) {
  const OutputSyntax syntax = syntax_of(&kLlama3Calls, Reasoning::kPossible);
  const auto so_far = [&](std::string_view text) {
    std::vector<Part> parts;
    OutputParser(syntax).push(text, parts);
    return shown(parts);
  };
  EXPECT_EQ(so_far("<think>a"), "~«a»");
  EXPECT_EQ(so_far(R"({"age")"), R"(«{"age"»)");
  EXPECT_EQ(so_far(R"({"name": "f", "parameters": {"a": "b)"), R"(f«{"a": "b»)");
}

TEST(OutputParser, IsDoneAfterTheOnlyCallAllowed) {
  OutputSyntax syntax = syntax_of(&kMistralNamedCalls);
  syntax.single_call = true;
  OutputParser parser(syntax);
  std::vector<Part> parts;
  parser.push(R"([TOOL_CALLS]f[ARGS]{"a": {})", parts);
  EXPECT_FALSE(parser.done());
  parser.push("}[TOOL_CALLS]f[ARGS]{}", parts);
  EXPECT_TRUE(parser.done());
  EXPECT_EQ(shown(parts), R"(f«{"a": {}}»)");
}

constexpr std::array kSyntaxes = {&kHermesCalls, &kLlama3Calls, &kMistralArrayCalls, &kMistralNamedCalls};

std::string random_debris(std::mt19937& random, int size) {
  static constexpr std::array kMarkers = {"<tool_call>", "</tool_call>",   "[TOOL_CALLS]", "[ARGS]",
                                          "[CALL_ID]",   "<|python_tag|>", "<think>",      "</think>"};
  static constexpr std::array kCharacters = {"{", "}", "[", "]",  "<", "\"", "\\", ",",
                                             ";", ":", " ", "\n", "f", "é",  "7"};
  static constexpr std::array kStarts = {R"({"name":"f")", R"(,"arguments":)",
                                         R"(<tool_call>{"name":"f","arguments":{)"};
  const auto any_of = [&](const auto& pieces) { return pieces.at(random() % pieces.size()); };
  std::string text;
  while (size-- > 0)
    text += any_of(std::array{any_of(kMarkers), any_of(kCharacters), any_of(kCharacters), any_of(kStarts)});
  return text;
}

TEST(OutputParser, ReadsBackAnyCallsThatAreWrittenByTheSyntax) {
  std::mt19937 random(1);
  for (int round = 0; round < 24; ++round) {
    const ToolCallSyntax& calls = *kSyntaxes.at(round % kSyntaxes.size());
    std::string text = std::string(calls.opener).append(calls.first);
    std::string expected;
    for (auto left = 1 + random() % 3; left-- > 0;) {
      const Json arguments = {{random_debris(random, 1), {random_debris(random, 3), Json::object()}}};
      const std::string json = arguments.dump(round % 3 - 1);
      text.append(calls.head).append("f").append(calls.middle).append(json).append(calls.tail);
      text += left > 0 ? calls.separator : calls.last;
      expected += "f«" + json + "»";
    }
    expect_at_every_split(syntax_of(&calls), text, expected);
  }
}

TEST(OutputParser, LosesNothingOfRandomDebris) {
  std::mt19937 random(2);
  int with_calls = 0;
  for (int round = 0; round < 2000; ++round) {
    const OutputSyntax syntax = syntax_of(kSyntaxes.at(round % kSyntaxes.size()));
    const std::string text = random_debris(random, 10);
    const std::vector<Part> parts = parse(syntax, {text});
    if (round % 45 == 0) expect_at_every_split(syntax, text, shown(parts));
    if (std::ranges::count(parts, Part::Kind::kToolCall, &Part::kind) == 0) {
      ASSERT_EQ(shown(parts), "«" + text + "»");
      continue;
    }
    ++with_calls;
    // A call's wrapping has a 7 only in an id.
    if (text.find(kMistralCallId) != std::string::npos) continue;
    ASSERT_EQ(std::ranges::count(shown(parts), '7'), std::ranges::count(text, '7')) << text;
  }
  EXPECT_GT(with_calls, 100);
}

}  // namespace
}  // namespace quire::chat
