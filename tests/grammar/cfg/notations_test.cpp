#include <gmock/gmock.h>

#include <random>

#include "parser.h"

namespace quire::grammar {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Example {
  std::string grammar;
  std::vector<std::string> good;
  std::vector<std::string> bad;
};

void expect_languages(Notation notation, const std::vector<Example>& examples) {
  for (const auto& [grammar, good, bad] : examples) {
    SCOPED_TRACE(grammar);
    Parser parser(notation, grammar);
    for (const std::string& text : good) EXPECT_TRUE(parser.accepts(text)) << text;
    for (const std::string& text : bad) EXPECT_FALSE(parser.accepts(text)) << text;
  }
}

void expect_refusals(Notation notation, const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& refused : cases)
    EXPECT_THAT([&] { Parser(notation, refused.first); }, ThrowsMessage<Refusal>(HasSubstr(refused.second)))
        << refused.first;
}

std::vector<Example> gbnf_examples() {
  return {
      {"root ::= sign [0-9]+\nsign ::= | \"+\" | \"-\"", {"1", "-12"}, {"", "+", "+-1"}},
      {"root ::= a b c\na ::= \"a\" |\nb ::=\nc ::= ( | \"c\" | ) ()", {"", "a", "ac"}, {"b"}},
      {"\uFEFF# Top.\r\nroot ::= ( # One.\r\n \"#\" [#]\r\n) |\r\n \"x\"\r\n | \"y\" # End.",
       {"##", "x", "y"},
       {"#"}},
      {R"(root ::= "\x41B\u00e9\U0001F600\uD83D\uDE00\t\"\\\[\e")", {"ABé😀😀\t\"\\[\x1B"}, {""}},
      {R"(root ::= [-a] [a-] [\]\-^] [^\x00-\u00FF] [ぁ-ん])",
       {"--]€あ", "aa^😀ん"},
       {"b-]€あ", "--]éあ", "--]€a"}},
      {R"(root ::= x.* [^]  x ::= "x")", {"x\n", "x😀\né"}, {"x", "x\xFF", "x\xC3"}},
      {R"(root ::= "ab"{2} "c"{ 1 , 2 } "d"{2,} "e"{0} "f"+?)",
       {"ababcdd", "ababccdddff"},
       {"abbcdd", "ababcccdd", "ababcd", "ababcdde"}},
      {R"(root ::= My_rule.v2 0-x  My_rule.v2 ::= "a"  0-x ::= "b")", {"ab"}, {"a"}},
  };
}

std::vector<Example> lark_examples() {
  return {
      {R"(
         ?start: query  // A comment.
         !query.2: "get " names [" in " NAME] -> get

           # Another.
           | "stop"i
         names: NAME ("," NAME)*
         NAME: ("a".."z" | "_") /\w*/)",
       {"get a,b_1", "get x in y", "sToP"},
       {"get ", "get a, b", "GET a", "get 1"}},
      {"\uFEFFstart: \"a\"~2 \"b\" ~ 1..2 \"c\"{,1} e\r\ne: | \"\\u03bb\"+\r\n",
       {"aab", "aabbcλλ"},
       {"ab", "aabbb", "aabcc"}},
      {R"(start: /a.\// /b./s /[^c]d/i)", {"ax/b\nxD"}, {"a\n/bxxd", "ax/bxCd", "Ax/bxxd"}},
      {R"(%import common (INT, WS)
          start: "[" (PAIR | text)* "]"
          text: TEXT
          PAIR: INT ":" INT
          %import common.ESCAPED_STRING -> TEXT
          %import common.C_COMMENT
          %ignore WS
          %ignore C_COMMENT)",
       {"[]", "[ 1:2 /* a * b **/\n\"x\\\"\" ] "},
       {" []", "[1 :2]", "[/* */ */]", R"(["\"])"}},
      {"%import common.SIGNED_NUMBER\n%import common.FLOAT\nstart: SIGNED_NUMBER \",\" FLOAT",
       {"-1,1.", "+.5e3,1E-2", "2.,.1"},
       {"1,1", ".,1.", "1,-1."}},
  };
}

TEST(Gbnf, ReadsItsSyntax) { expect_languages(read_gbnf, gbnf_examples()); }
TEST(Lark, ReadsItsSyntax) { expect_languages(read_lark, lark_examples()); }

TEST(Gbnf, RefusesWithTheLineAndTheCause) {
  expect_refusals(read_gbnf, {{"root ::= a\n\na ::= missing", R"(line 3: "missing" is not defined)"},
                              {"main ::= \"a\"", R"(no rule "root")"},
                              {"root ::= \"a\"\nroot ::= \"b\"", R"(line 2: "root" is defined twice)"},
                              {"root ::=\n<think>", "line 2: tokens"},
                              {"root ::= !<[1]>", "tokens"},
                              {R"(root ::= "a" (="b"))", "lookahead"},
                              {R"(root[lazy] ::= "a")", "options"},
                              {"root ::= (\"a\"\nb ::= \"b\"", "line 1: a group is not closed"},
                              {"root ::= \"a\")", "expected a string"},
                              {"root ::= \"a\n\n", "line 1: a string is not closed"},
                              {"root ::= [a", "class is not closed"},
                              {"root ::= [z-a]", "backwards"},
                              {R"(root ::= [\d])", "not a known escape"},
                              {R"(root ::= "\x4")", "2 hex digits"},
                              {R"(root ::= "\uD800")", "U+D800 is not a character"},
                              {"root ::= \"\xC3\"", "UTF-8"},
                              {"root ::= *", "nothing to repeat"},
                              {"root ::= .{3,2}", "above its greatest"},
                              {"root ::= .{99999999999}", "above 1000000"}});
}

TEST(Lark, RefusesWithTheLineAndTheCause) {
  expect_refusals(read_lark, {{"start: a\na: B", R"(line 2: "B" is not defined)"},
                              {"begin: \"a\"", R"(no rule "start")"},
                              {"start: %json {}", R"("%json" is not supported)"},
                              {"\n%declare A", R"(line 2: the directive "%declare")"},
                              {"%import python.NAME", "only the terminals of common"},
                              {"%import common.NAME", R"(no terminal "NAME")"},
                              {"start[lazy]: /a/", "options"},
                              {"list{x}: x", "templates"},
                              {"start: <|tool|>", "tokens"},
                              {"start: A\nA: start", "line 2: a terminal cannot use"},
                              {"start: /a/x", "flags"},
                              {"start: /a\\/\n/", "not closed"},
                              {"\nstart: /a(/", "line 2: in the regex"},
                              {R"(start: "é"i)", "ASCII"},
                              {R"(start: "ab".."z")", "one character"},
                              {R"(start: ["a"))", "expected a string"}});
}

TEST(Gbnf, ReadsAnyDepthWithoutRecursion) {
  constexpr int kDepth = 20'000;
  std::string grammar = "root ::= \"x\"" + std::string(kDepth, '?');
  for (int i = 0; i < kDepth; ++i) grammar += "(\"a\" ";
  for (int i = 0; i < kDepth; ++i) grammar += ")?";
  Parser parser(read_gbnf, grammar);
  EXPECT_TRUE(parser.accepts("x" + std::string(kDepth, 'a')));
  EXPECT_FALSE(parser.accepts(std::string(kDepth + 1, 'a')));
}

// Each is refused, or a random walk finds no dead end in it.
void expect_mutants_refused_or_sound(Notation notation, const std::vector<Example>& examples) {
  std::mt19937 random(3);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = examples[random() % examples.size()].grammar;
    const std::string& donor = examples[random() % examples.size()].grammar;
    const std::string piece = donor.substr(random() % donor.size(), 3);
    const std::size_t at = random() % text.size();
    text.replace(at, round % 10 == 0 ? text.size() : round % 3, piece);
    try {
      Parser parser(notation, text);
      ++accepted;
      Chart::Set set = parser.chart.start();
      for (int step = 0; step < 10 && parser.chart.takes_input(set); ++step) {
        Chart::Set next = Chart::kDead;
        for (unsigned tried = 0, first = random(); tried < 256 && next == Chart::kDead; ++tried)
          next = parser.chart.next(set, first + tried);
        set = next;
      }
      ASSERT_TRUE(parser.chart.accepts(set) || parser.chart.takes_input(set)) << text;
    } catch (const Refusal& refusal) {
      ASSERT_THAT(refusal.what(), testing::Not(HasSubstr("\n"))) << text;
    }
  }
  EXPECT_GT(accepted, 300);
}

TEST(Gbnf, SurvivesMutants) { expect_mutants_refused_or_sound(read_gbnf, gbnf_examples()); }
TEST(Lark, SurvivesMutants) { expect_mutants_refused_or_sound(read_lark, lark_examples()); }

}  // namespace
}  // namespace quire::grammar
