#include "grammar/grammar.h"

#include <gmock/gmock.h>

#include "tests/support/fails_with.h"
#include "tests/support/random_floats.h"

namespace quire {
namespace {

using testing::ElementsAre;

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
  Next after(const char* format, const std::vector<Token>& output) {
    const auto grammar = compiler.compile(format);
    GrammarMatcher matcher(*grammar);
    return next(matcher, output);
  }

  GrammarCompiler compiler{{"", "a", "b", "ab", "\"", "\xC3", "\xA9"}, 1};
};

TEST_F(Grammars, AllowEachWayToSpellTheText) {
  const char* format = R"({"type": "regex", "pattern": "abé?"})";
  EXPECT_EQ(after(format, {}), (Next{{kA, kAb}, false}));
  EXPECT_EQ(after(format, {kA}), (Next{{kB}, false}));
  EXPECT_EQ(after(format, {kAb}), (Next{{kAccentStart}, true}));
  EXPECT_EQ(after(format, {kAb, kAccentStart}), (Next{{kAccentEnd}, false}));
  EXPECT_EQ(after(format, {kA, kB, kAccentStart, kAccentEnd}), (Next{{}, true}));
  EXPECT_EQ(after(format, {kB}), (Next{{}, false}));
}

TEST_F(Grammars, AllowASpecialTokenByItsIdButNotAsCharacters) {
  EXPECT_THAT(after(R"({"type": "token", "token": 0})", {}).tokens, ElementsAre(kSpecial));
  EXPECT_THAT(after(R"({"type": "regex", "pattern": ".*"})", {}).tokens,
              ElementsAre(kA, kB, kAb, kQuote, kAccentStart));
  for (const char* format :
       {R"({"type": "json_schema", "json_schema": {"type": "string"}})",
        R"({"type": "json_schema", "json_schema": {"type": "string", "maxLength": 9}})"}) {
    EXPECT_THAT(after(format, {kQuote}).tokens, ElementsAre(kA, kB, kAb, kQuote, kAccentStart));
  }
}

TEST_F(Grammars, GiveTheMaskOfAFreshMatcherWhateverWasDraftedBefore) {
  const auto grammar = compiler.compile(R"({"type": "regex", "pattern": "(a{1,3}b\"?)+"})");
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

TEST_F(Grammars, AreRefusedWithTheCauseEachTime) {
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT([&] { compiler.compile(R"({"type": "regex", "pattern": "[a"})"); },
                fails_with("Unclosed '['"));
    EXPECT_THAT([&] { compiler.compile(R"({"type": "regex", "pattern": "z"})"); }, fails_with("no text"));
    EXPECT_THAT([&] { compiler.compile(R"({"type": "grammar", "grammar": "root ::= root"})"); },
                fails_with("no text"));
  }
}

}  // namespace
}  // namespace quire
