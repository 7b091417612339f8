#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>

#include "parser.h"
#include "text/utf8.h"

namespace quire::grammar {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Every text that the chart accepts, in ascending order. It fails at a dead end.
void list_texts(Chart& chart, Chart::Set set, std::string& text, std::string& all) {
  ASSERT_NE(chart.takes_input(set), chart.accepts(set));
  if (chart.accepts(set)) {
    all += text;
    return;
  }
  for (int byte = 0; byte < 256; ++byte) {
    text.push_back(static_cast<char>(byte));
    if (const Chart::Set next = chart.next(set, byte); next != Chart::kDead)
      list_texts(chart, next, text, all);
    text.pop_back();
  }
}

TEST(Network, TakesExactlyTheUtf8OfAClass) {
  std::mt19937 random(1);
  std::vector<CharSet> sets{complement({}), {{U'é', U'é'}}, {{U'a', 0x80}}};
  constexpr std::array<char32_t, 8> kBorders{0x80, 0x800, 0x1000, 0xD800, 0xE000, 0x10000, 0x40000, 0x110000};
  for (int i = 0; i < 100; ++i) {
    std::vector<CharRange> ranges{{U'a', U'a'}};
    for (int range = 0; range < 4; ++range) {
      const char32_t first = kBorders[random() % kBorders.size()] - 128 + random() % 256;
      ranges.push_back({first, static_cast<char32_t>(first + random() % (1U << random() % 14))});
    }
    sets.push_back(char_set(ranges));
  }
  for (const CharSet& set : sets) {
    std::string expected;
    for (const auto [first, last] : set)
      for (char32_t code = first; code <= last; ++code) append_utf8(expected, code);
    Parser parser(expr::Chars{set});
    std::string text;
    std::string all;
    list_texts(parser.chart, parser.chart.start(), text, all);
    ASSERT_TRUE(all == expected);
  }
}

TEST(Network, SharesALargeClassAmongTheStatesOfALanguage) {
  Dfa dfa;
  for (int state = 0; state <= 255; ++state) {
    dfa.first_edge.push_back(static_cast<int>(dfa.edges.size()));
    dfa.accepts.push_back(state > 0);
    for (char32_t code = 0x4E00; state < 255 && code < 0x5600; code += 4)
      dfa.edges.push_back({code, code + 1, state + 1});
  }
  dfa.first_edge.push_back(static_cast<int>(dfa.edges.size()));
  Parser parser(expr::Language{std::make_shared<Dfa>(dfa)});
  EXPECT_LT(memory_bytes(*parser.network), 20'000);
  std::string text;
  for (int length = 0; length <= 256; ++length, text += "\u4E05")
    EXPECT_EQ(parser.accepts(text), dfa.matches(text));
  EXPECT_FALSE(parser.accepts("\u4E02"));
}

TEST(Network, RefusesAGrammarWithoutATextOrWithTooManyEdges) {
  EXPECT_THAT([] { Parser(read_gbnf, R"(root ::= "a" root)"); },
              ThrowsMessage<Refusal>(HasSubstr("no text")));
  EXPECT_THROW(Parser(expr::Language{std::make_shared<Dfa>()}), Refusal);
  EXPECT_THAT([] { Parser(expr::Repeat{{expr::Literal{"a"}}, 0, 2'000'000'000}); },
              ThrowsMessage<OverBudget>(HasSubstr("edges")));
}

TEST(Network, CountsRepeatsInLinearTime) {
  for (const char* grammar :
       {R"(root ::= "x"{0,5000})", R"(root ::= ("x"?){5000})", R"(root ::= ("x"{0,1}){9,5000})"}) {
    Parser parser(read_gbnf, grammar);
    EXPECT_TRUE(parser.accepts(std::string(5000, 'x')));
    EXPECT_EQ(parser.after(std::string(5001, 'x')), Chart::kDead);
    EXPECT_LT(parser.budget.spent(), 1'000'000) << grammar;
  }
  Parser nested(read_gbnf, R"(root ::= (("x"{1,1000} ","){1,1000} ";"){1,1000})");
  EXPECT_TRUE(nested.accepts("xx,x,;x,;"));
  EXPECT_LT(nested.budget.spent(), 100'000);
}

TEST(Network, KeepsOneCountOfAnAmbiguousRepeat) {
  Parser parser(read_gbnf, R"(root ::= ([a-z]+ " "?){1,2000})");
  std::string text;
  for (int word = 0; word < 2000; ++word) text += "word ";
  EXPECT_TRUE(parser.accepts(text));
  EXPECT_EQ(parser.after(text + "s"), Chart::kDead);
  EXPECT_LT(parser.budget.spent(), 2'000'000);
}

TEST(Network, KeepsALargeChoiceOfLiteralsCheap) {
  expr::Choice choice;
  for (int i = 0; i < 50'000; ++i) choice.options.emplace_back(expr::Literal{fmt::format("item {}", 7 * i)});
  Parser parser(choice);
  parser.budget.refill();
  for (int i = 0; i < 1000; ++i) EXPECT_EQ(parser.accepts(fmt::format("item {}", i)), i % 7 == 0);
  EXPECT_LT(parser.budget.spent(), 100'000);
}

TEST(Network, OpensOnlyTheEmbeddedTextOfTheToolThatWasNamed) {
  expr::Choice tools;
  for (int i = 0; i < 500; ++i)
    tools.options.emplace_back(expr::Sequence{
        {expr::Literal{fmt::format("tool{}(", i)}, expr::Embedded{i}, expr::Literal{fmt::format("){}", i)}}});
  Parser parser(tools);
  EXPECT_FALSE(parser.chart.has_openings(parser.after("tool42")));
  const Chart::Set set = parser.after("tool42(");
  EXPECT_FALSE(parser.chart.takes_input(set));
  ASSERT_EQ(parser.chart.openings(set).size(), 1);
  EXPECT_EQ(parser.chart.openings(set)[0].embedded, 42);
  EXPECT_TRUE(parser.chart.accepts(parser.after(")42", parser.chart.openings(set)[0].after)));
}

// Trigger i is followed by the digit i.
Expression free_text(const std::vector<std::variant<std::string, Token>>& triggers, bool loops) {
  expr::FreeText text{.triggers = triggers, .loops = loops};
  for (std::size_t i = 0; i < triggers.size(); ++i) text.after.emplace_back(expr::Literal{std::to_string(i)});
  return text;
}

TEST(FreeText, AgreesWithAPlainSearch) {
  std::mt19937 random(2);
  const auto letter = [&] { return "ab\xFF"[random() % 3]; };
  int triggered = 0;
  for (int round = 0; round < 500; ++round) {
    std::vector<std::string> triggers(1 + random() % 4);
    for (std::string& trigger : triggers)
      for (std::size_t size = 1 + random() % 5; size > 0; --size) trigger += letter();
    Parser parser(free_text({triggers.begin(), triggers.end()}, true));
    Chart::Set set = parser.chart.start();
    std::string free;
    for (int step = 0; step < 100; ++step) {
      free += letter();
      set = parser.chart.next(set, free.back());
      std::string found;
      for (const std::string& trigger : triggers)
        if (free.ends_with(trigger) && trigger.size() > found.size()) found = trigger;
      ASSERT_EQ(parser.chart.accepts(set), found.empty()) << round;
      if (found.empty()) continue;
      for (std::size_t i = 0; i < triggers.size(); ++i)
        ASSERT_EQ(parser.after(std::to_string(i), set) != Chart::kDead, triggers[i] == found) << round;
      set = parser.after(std::to_string(std::ranges::find(triggers, found) - triggers.begin()), set);
      free.clear();
      ++triggered;
    }
  }
  EXPECT_GT(triggered, 1000);
}

TEST(FreeText, TakesSpecialTokensAndEndsAfterOneTrigger) {
  Parser parser(free_text({"<a>", Token{9}}, false));
  Chart& chart = parser.chart;
  EXPECT_FALSE(parser.accepts("text"));
  EXPECT_TRUE(parser.accepts("<<a>0"));
  EXPECT_FALSE(chart.takes_input(parser.after("<a>0")));
  EXPECT_EQ(chart.next_special(parser.after("<a"), 8), chart.start());
  EXPECT_EQ(chart.next_special(parser.after("<a>"), 8), Chart::kDead);
  EXPECT_TRUE(chart.accepts(parser.after("1", chart.next_special(parser.after("<a"), 9))));
  EXPECT_EQ(parser.after("x", chart.next_special(chart.start(), 9)), Chart::kDead);
}

TEST(FreeText, IsCheapWithHundredsOfTriggers) {
  std::vector<std::variant<std::string, Token>> triggers(500);
  for (std::size_t i = 0; i < triggers.size(); ++i)
    triggers[i] = fmt::format(R"(<call>{{"name": "f{}", "arguments":)", i);
  Parser parser(free_text(triggers, true));
  EXPECT_EQ(parser.after(R"(Some text. <call>{"name": "f77", "arguments":77 and more)"),
            parser.chart.start());
  EXPECT_LT(parser.budget.spent(), 2'000'000);
}

}  // namespace
}  // namespace quire::grammar
