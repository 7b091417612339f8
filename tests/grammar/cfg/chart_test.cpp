#include <fmt/format.h>
#include <gmock/gmock.h>

#include <bit>
#include <bitset>
#include <random>

#include "parser.h"

namespace quire::grammar {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The oracle enumerates texts of two symbols. A text is a 1 and then a bit for each symbol.
constexpr unsigned kLongest = 6;
constexpr unsigned kEmptyText = 1;
using Texts = std::bitset<2 << kLongest>;

struct Enumeration {
  Texts whole;
  Texts prefixes;  // Of texts of any length.

  bool operator==(const Enumeration&) const = default;
  Enumeration operator|(const Enumeration& other) const {
    return {whole | other.whole, prefixes | other.prefixes};
  }
};

Texts join(const Texts& heads, const Texts& tails) {
  Texts joined;
  for (unsigned tail = 1; tail < tails.size(); ++tail) {
    if (!tails[tail]) continue;
    const unsigned length = std::bit_width(tail) - 1;
    for (unsigned head = 1; head << length < heads.size(); ++head)
      if (heads[head]) joined[head << length | (tail ^ 1U << length)] = true;
  }
  return joined;
}

Enumeration join(const Enumeration& head, const Enumeration& tail) {
  if (tail.prefixes.none()) return {};
  return {join(head.whole, tail.whole), head.prefixes | join(head.whole, tail.prefixes)};
}

Enumeration only(unsigned text) {
  Enumeration one;
  one.whole.set(text);
  for (; text > 0; text /= 2) one.prefixes.set(text);
  return one;
}

Enumeration enumerate(const Expression& expression, const std::vector<Enumeration>& rules) {
  Enumeration all = only(kEmptyText);
  if (const auto* literal = std::get_if<expr::Literal>(&expression)) {
    for (const char byte : literal->text) all = join(all, only(byte == 'a' ? 0b10 : 0b11));
  } else if (const auto* call = std::get_if<expr::Call>(&expression)) {
    all = rules[call->rule];
  } else if (const auto* sequence = std::get_if<expr::Sequence>(&expression)) {
    for (const Expression& part : sequence->parts) all = join(all, enumerate(part, rules));
  } else if (const auto* choice = std::get_if<expr::Choice>(&expression)) {
    all = {};
    for (const Expression& option : choice->options) all = all | enumerate(option, rules);
  } else if (const auto* repeat = std::get_if<expr::Repeat>(&expression)) {
    const Enumeration body = enumerate(repeat->body[0], rules);
    for (int count = 0; count < std::min<int>(repeat->most, repeat->least + kLongest); ++count)
      all = join(all, count < repeat->least ? body : body | only(kEmptyText));
  } else {
    all = only(0b11);
  }
  return all;
}

// The first symbol is the byte `a`, and the second one of these.
enum class Second { kByte, kSpecial, kEmbedded };

class RandomGrammar {
 public:
  explicit RandomGrammar(int seed)
      : random_(seed), second_(static_cast<Second>(seed % 3)), rules_(1 + below(4)) {
    for (Expression& rule : rules_) rule = expr::Choice{{expression(2), expression(2), expression(below(2))}};
  }

  const Rules& rules() const { return rules_; }

  Enumeration texts() const {
    std::vector<Enumeration> known(rules_.size());
    for (std::vector<Enumeration> before; before != known;) {
      before = known;
      for (std::size_t rule = 0; rule < rules_.size(); ++rule) known[rule] = enumerate(rules_[rule], known);
    }
    return known[0];
  }

  Chart::Set after_second(Chart& chart, Chart::Set set) const {
    if (second_ == Second::kByte) return chart.next(set, 'b');
    if (second_ == Second::kSpecial) return chart.next_special(set, 7);
    return chart.has_openings(set) ? chart.openings(set)[0].after : Chart::kDead;
  }

 private:
  int below(int bound) { return static_cast<int>(random_() % bound); }

  Expression expression(int depth) {
    const int kind = below(depth == 0 ? 6 : 16);
    if (kind == 0) return expr::Literal{std::string(below(3), 'a')};
    if (kind == 1) return expr::Literal{"a"};
    if (kind == 2 && second_ == Second::kByte) return expr::Literal{below(2) ? "b" : "ab"};
    if (kind == 2) return second_ == Second::kSpecial ? Expression(expr::SpecialToken{7}) : expr::Embedded{3};
    if (kind < 6) return expr::Call{below(static_cast<int>(rules_.size()))};
    if (kind < 8) {
      const int least = below(3);
      return expr::Repeat{
          {expression(depth - 1)}, least, below(3) ? least + below(5) : expr::Repeat::kEndless};
    }
    std::vector<Expression> children(kind == 8 ? below(3) : 2 + below(2));
    for (Expression& child : children) child = expression(depth - 1);
    return kind == 8 ? Expression(expr::Choice{children}) : expr::Sequence{children};
  }

  std::mt19937 random_;
  Second second_;
  Rules rules_;
};

TEST(Chart, AgreesWithAnEnumerationOfRandomGrammars) {
  int empty_grammars = 0;
  int proper_grammars = 0;
  for (int seed = 0; seed < 900; ++seed) {
    const RandomGrammar grammar(seed);
    const Enumeration expected = grammar.texts();
    if (expected.prefixes.none()) {
      ASSERT_THROW(Parser(expr::Call{0}, grammar.rules()), Refusal) << seed;
      ++empty_grammars;
      continue;
    }
    Parser parser(expr::Call{0}, grammar.rules());
    std::vector<Chart::Set> sets{Chart::kDead, parser.chart.start()};
    for (unsigned text = 1; text < expected.whole.size(); ++text) {
      const Chart::Set set = sets[text];
      ASSERT_EQ(parser.chart.accepts(set), expected.whole[text]) << seed << " " << text;
      ASSERT_EQ(set != Chart::kDead, expected.prefixes[text]) << seed << " " << text;
      if (2 * text >= expected.whole.size()) continue;
      sets.push_back(parser.chart.next(set, 'a'));
      sets.push_back(grammar.after_second(parser.chart, set));
      ASSERT_EQ(parser.chart.takes_input(set) || parser.chart.has_openings(set),
                expected.prefixes[2 * text] || expected.prefixes[2 * text + 1]);
    }
    proper_grammars += expected.whole.count() > 10 && expected.whole.count() < 100;
  }
  EXPECT_GT(empty_grammars, 30);
  EXPECT_GT(proper_grammars, 150);
}

TEST(Chart, ComesBackToTheSameSetInALoop) {
  struct Case {
    const char* grammar;
    std::string round;
  };
  for (const auto& [grammar, round] : std::vector<Case>{
           {R"(root ::= [^"]* "\"")", "xé😀"},
           {R"(root ::= word+ "."  word ::= [a-z]+ " "?)", "ab c"},
           {R"(root ::= ws "x"  ws ::= [ \t\n] ws | )", " "},
           {R"(root ::= chars "\""  chars ::= ([^"] chars)?)", "é"},
           {R"(root ::= a "."  a ::= "x" b | ""  b ::= c  c ::= "y" a)", "xy"},
           {R"(root ::= list "."  list ::= item "," list | item  item ::= "[" list "]" | "x")", "[x,x],"},
           {R"(root ::= e "."  e ::= e "+" t | t  t ::= t "*" [0-9] | [0-9])", "1*2+"},
           {R"(root ::= e "."  e ::= e [+*] e | [0-9])", "1*2+"},
           {R"(root ::= e "."  e ::= sum | product | [0-9]  sum ::= e "+" e  product ::= e "*" e)",
            "1*2+"}}) {
    Parser parser(read_gbnf, grammar);
    const Chart::Set set = parser.after(round + round);
    ASSERT_NE(set, Chart::kDead) << grammar;
    EXPECT_EQ(parser.after(round, set), set) << grammar;
  }
}

constexpr std::string_view kLists = R"(
  root ::= value
  value ::= "[" (value ("," value)*)? "]" | "{" text ":" value "}" | text | [0-9]+
  text ::= "'" [^']* "'")";

TEST(Chart, GivesTheSameNestingTheSameSet) {
  Parser parser(read_gbnf, kLists);
  EXPECT_EQ(parser.after("[['"), parser.after("[1,[],{'k':2},['a',12,'text"));
  EXPECT_NE(parser.after("[['"), parser.after("['"));
}

TEST(Chart, HoldsDeepNesting) {
  Parser parser(read_gbnf, kLists);
  EXPECT_TRUE(parser.accepts(std::string(30'000, '[') + std::string(30'000, ']')));
  EXPECT_FALSE(parser.accepts(std::string(30'000, '[') + std::string(29'999, ']')));
}

TEST(Chart, FollowsEitherOfTwoParses) {
  Parser parser(read_gbnf, kLists);
  const Chart::Set set = parser.chart.either(parser.after("[[1"), parser.after("{'"));
  EXPECT_TRUE(parser.chart.accepts(parser.after("]]", set)));
  EXPECT_TRUE(parser.chart.accepts(parser.after("':1}", set)));
  EXPECT_EQ(parser.after("]}'x", set), Chart::kDead);
  EXPECT_EQ(parser.chart.either(Chart::kDead, set), set);
}

TEST(Chart, EndsAnAmbiguousParseWithinTheBudget) {
  Parser parser(read_gbnf, R"(
    root ::= "!" e "!"
    e ::= c | e e | f f | g g
    f ::= e | f e | g e
    g ::= f | e g | f g
    c ::= [^!] | "\x01" c)");
  EXPECT_THROW(parser.after("!" + std::string(5000, 'x')), OverBudget);
}

TEST(Chart, RefusesToOutgrowItsMemory) {
  Parser parser(read_gbnf, R"(root ::= "a" root "b" | "")");
  const auto read_on = [&] {
    for (Chart::Set set = parser.chart.start();; set = parser.chart.next(set, 'a')) parser.budget.refill();
  };
  EXPECT_THAT(read_on, ThrowsMessage<OverBudget>(HasSubstr("64 MiB")));
}

TEST(Chart, GoesOnWhenItsRowsAreDropped) {
  std::string grammar = "root ::= [ab]{60000} | [";
  for (int byte = 0; byte < 128; byte += 2) grammar += fmt::format("\\x{:02x}", byte);
  Parser parser(read_gbnf, grammar + "]");
  for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(parser.accepts(std::string(60'000, 'a')));
  EXPECT_LT(parser.chart.memory_bytes(), 60'000 * 128 * sizeof(Chart::Set));
}

}  // namespace
}  // namespace quire::grammar
