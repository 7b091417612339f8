#include "grammar/matcher.h"

#include <gmock/gmock.h>

#include "tests/grammar/support.h"
#include "tests/support/fails_with.h"
#include "tests/support/random_floats.h"

namespace quire::grammar {
namespace {

using testing::ElementsAre;
using enum Source::Notation;

enum : Token { kSpecial, kA, kB, kAb, kQuote, kAccentStart, kAccentEnd, kVocab };

struct Next {
  std::vector<Token> tokens;
  bool may_end = false;

  bool operator==(const Next&) const = default;
};

Next next(GrammarMatcher& matcher, const std::vector<Token>& output, const std::vector<Token>& drafts = {}) {
  MaskWord mask = ~0U;
  Next found{.may_end = matcher.fill_mask(output, drafts, {&mask, 1})};
  for (Token token = 0; token < kVocab; ++token) {
    if (allows(&mask, token)) found.tokens.push_back(token);
  }
  return found;
}

class Grammars : public testing::Test {
 protected:
  Next after(const char* text, const std::vector<Token>& output, Source::Notation notation = kRegex) {
    const auto grammar = grammar_of(notation, text, vocabulary);
    GrammarMatcher matcher(*grammar);
    return next(matcher, output);
  }

  std::shared_ptr<const Vocabulary> vocabulary =
      std::make_shared<Vocabulary>(std::vector<std::string>{"", "a", "b", "ab", "\"", "\xC3", "\xA9"});
};

TEST_F(Grammars, AllowEachWayToSpellTheText) {
  const char* format = "abé?";
  EXPECT_EQ(after(format, {}), (Next{{kA, kAb}, false}));
  EXPECT_EQ(after(format, {kA}), (Next{{kB}, false}));
  EXPECT_EQ(after(format, {kAb}), (Next{{kAccentStart}, true}));
  EXPECT_EQ(after(format, {kAb, kAccentStart}), (Next{{kAccentEnd}, false}));
  EXPECT_EQ(after(format, {kA, kB, kAccentStart, kAccentEnd}), (Next{{}, true}));
  EXPECT_EQ(after(format, {kB}), (Next{{}, false}));
}

TEST_F(Grammars, AllowASpecialTokenByItsIdButNotAsCharacters) {
  const auto grammar = compile({.start = expr::SpecialToken{kSpecial}}, vocabulary);
  GrammarMatcher matcher(*grammar);
  EXPECT_THAT(next(matcher, {}).tokens, ElementsAre(kSpecial));
  EXPECT_THAT(after(".*", {}).tokens, ElementsAre(kA, kB, kAb, kQuote, kAccentStart));
  for (const char* schema : {R"({"type": "string"})", R"({"type": "string", "maxLength": 9})"}) {
    EXPECT_THAT(after(schema, {kQuote}, kSchema).tokens, ElementsAre(kA, kB, kAb, kQuote, kAccentStart));
  }
}

TEST_F(Grammars, GiveTheMaskOfAFreshMatcherWhateverWasDraftedBefore) {
  const auto grammar = grammar_of(kRegex, "(a{1,3}b\"?)+", vocabulary);
  std::mt19937 random(1);
  GrammarMatcher matcher(*grammar);
  std::vector<Token> output;
  int refused_drafts = 0;
  for (int step = 0; step < 200; ++step) {
    std::vector<Token> drafts(random_int(random, 0, 3));
    for (Token& draft : drafts) draft = random_int(random, kA, kQuote);
    GrammarMatcher fresh(*grammar);
    const Next wanted = next(fresh, output, drafts);
    ASSERT_EQ(next(matcher, output, drafts), wanted) << step;
    refused_drafts += wanted.tokens.empty();

    GrammarMatcher guide(*grammar);
    const std::vector<Token> allowed = next(guide, output).tokens;
    if (step % 3 > 0) output.push_back(allowed[random_int(random, 0, allowed.size() - 1)]);
  }
  EXPECT_THAT(refused_drafts, testing::AllOf(testing::Gt(20), testing::Lt(180)));
}

TEST_F(Grammars, AreRefusedIfNoTextMatches) {
  EXPECT_THAT([] { grammar_of(kGbnf, "root ::= root"); }, fails_with("no text"));
}

TEST_F(Grammars, GoOnFromTheirLead) {
  Constraint constraint{.lead = R"({"a": "x)"};
  constraint.start =
      constraint.add({kSchema, R"({"properties": {"a": {"type": "string", "maxLength": 2}}})"});
  const auto grammar = compile(constraint, bytes_alone());
  EXPECT_TRUE(takes(*grammar, R"(y"})"));
  EXPECT_FALSE(takes(*grammar, R"(yz"})"));
  constraint.lead = R"({"a": 1)";
  EXPECT_THAT([&] { compile(constraint, bytes_alone()); }, fails_with("the message to be continued"));
}

// The shapes stand for a fault in the compiler.
TEST_F(Grammars, NeverCallAnInvalidValueComplete) {
  const auto grammar = grammar_of(kSchema, R"({"type": "array", "maxItems": 1})");
  auto& shapes = const_cast<Shapes&>(grammar->schemas[0].shapes);
  shapes.nodes[shapes.root].arrays[0].most = 2;
  EXPECT_TRUE(takes(*grammar, "[1]"));
  EXPECT_THAT([&] { takes(*grammar, "[1,2]"); }, fails_with("not valid under its schema"));
}

TEST_F(Grammars, EndAMaskThatIsOverItsLimitOrNoLongerWanted) {
  const auto grammar = grammar_of(kGbnf, R"(root ::= root root root | root root | "a")");
  const std::vector<Token> output(20'000, 'a');
  EXPECT_THAT([&] { GrammarMatcher(*grammar).follow(output); }, fails_with("limit"));
  EXPECT_THAT([&] { GrammarMatcher(*grammar, [] { throw std::runtime_error("hung up"); }).follow(output); },
              fails_with("hung up"));
}

}  // namespace
}  // namespace quire::grammar
