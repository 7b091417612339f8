#include "grammar/regex/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <gmock/gmock.h>
#include <pcre2.h>

#include <memory>

#include "grammar/regex/syntax.h"
#include "texts.h"

namespace quire::grammar::test {
namespace {

using testing::HasSubstr;

// PCRE2, set up to read PatternMaker's patterns as ECMA-262 does.
class Oracle {
 public:
  Oracle(const std::string& pattern, Match match) {
    const std::string text = match == Match::kWhole ? "(?s)\\A(?:" + pattern + ")\\z" : pattern;
    constexpr auto kOptions = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_CIRCUMFLEX |
                              PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE | PCRE2_NO_DOTSTAR_ANCHOR;
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(bytes(text), text.size(), kOptions, &error, &offset, nullptr));
    if (!code_) throw std::invalid_argument("PCRE2 refuses " + text);
  }

  bool matches(const std::string& text) const {
    const int result = pcre2_match(code_.get(), bytes(text), text.size(), 0, 0, data_.get(), nullptr);
    if (result < PCRE2_ERROR_NOMATCH) throw std::runtime_error("PCRE2 failed with " + std::to_string(result));
    return result >= 0;
  }

 private:
  static PCRE2_SPTR bytes(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

// Returns whether the pattern was small enough to check, and tells some of the texts from the others.
bool expect_as_pcre2(const std::string& pattern, Match match, const std::vector<std::string>& texts) {
  DfaPtr dfa;
  try {
    Budget budget(1'000'000, "");
    dfa = compile_regex(pattern, match, budget);
  } catch (const OverBudget&) {
    return false;
  }
  const Oracle oracle(pattern, match);
  std::size_t matched = 0;
  for (const std::string& text : texts) {
    const bool expected = oracle.matches(text);
    matched += expected;
    if (dfa->matches(text) == expected) continue;
    ADD_FAILURE() << pattern << (match == Match::kWhole ? " as a whole" : "") << " on '" << text << "'";
    break;
  }
  return matched > 0 && matched < texts.size();
}

std::string refusal_of(const std::string& pattern, Match match = Match::kAnywhere) {
  try {
    compiled(pattern, match);
  } catch (const OverBudget&) {
    return "over budget";
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
  return "";
}

struct Example {
  const char* pattern;
  std::vector<std::string> matching;
  std::vector<std::string> others;
};

void expect_examples(Match match, const std::vector<Example>& examples) {
  for (const auto& [pattern, matching, others] : examples) {
    const DfaPtr dfa = compiled(pattern, match);
    for (const std::string& text : matching) EXPECT_TRUE(dfa->matches(text)) << pattern << " on " << text;
    for (const std::string& text : others) EXPECT_FALSE(dfa->matches(text)) << pattern << " on " << text;
  }
}

TEST(Regex, RandomPatternsMatchAsInPcre2) {
  const auto texts = all_texts({"a", "b", "B", "é", "\n"}, 4);
  PatternMaker maker(1);
  int telling = 0;
  for (int round = 0; round < 1500; ++round) {
    const std::string pattern = (round % 5 == 0 ? "(?m)" : "") + maker.pattern(1 + round % 2);
    for (const Match match : {Match::kAnywhere, Match::kWhole})
      telling += expect_as_pcre2(pattern, match, texts);
  }
  EXPECT_GT(telling, 1000);
}

// Terms that differ only in their counts are pruned and merged, which shows only on longer texts.
TEST(Regex, OverlappingCountsMatchAsInPcre2) {
  const auto texts = all_texts({"a", "b"}, 9);
  std::mt19937 random(2);
  const auto counted = [&](const std::string& item) {
    const auto least = random() % 4;
    return item + "{" + std::to_string(least) + "," + std::to_string(least + random() % 3) + "}";
  };
  const auto atom = [&] {
    return std::array{"a", "b", ".", "(a|ab)", "(.b)", "(?:(?!aa).)", "(a|(?=b))"}[random() % 7];
  };
  int telling = 0;
  for (int round = 0; round < 300; ++round) {
    std::string pattern = atom();
    pattern += counted(atom());
    pattern = counted("(" + pattern.append(")"));
    pattern += counted(atom()) + (round % 2 == 0 ? "$" : "b");
    for (const Match match : {Match::kAnywhere, Match::kWhole})
      telling += expect_as_pcre2(pattern, match, texts);
  }
  EXPECT_GT(telling, 300);
}

TEST(Regex, SchemaPatternsAreUnanchoredAndMeanWhatEcmaSays) {
  expect_examples(Match::kAnywhere,
                  {
                      {"^https://", {"https://", "https://a.b/\n"}, {"http://", " https://"}},
                      {R"(^\d{2}(-\d{2,4})?$)", {"19", "19-45"}, {"1945", "19\n", "١٩"}},
                      {"^.$", {"😀", "\x0B"}, {"\n", "\r", "\u2028"}},
                      {R"(^\s$)", {"\u00A0", "\uFEFF"}, {"\u0085", "\x1C"}},
                      {R"(^(?!\.)(?!.*\.\.)[a-z.]+$)", {"a.b."}, {".a", "a..b"}},
                      {"", {"", "a"}, {}},
                  });
}

TEST(Regex, ReadsEscapes) {
  expect_examples(Match::kWhole,
                  {
                      {R"(\x41\u0042\u{1F600}\uD83D\uDE00\x{e9}\U0001F600)", {"AB😀😀é😀"}, {}},
                      {R"([\uD83D\uDE00-\uD83D\uDE02])", {"😁"}, {"😃"}},
                      {R"(\uD83D|\uD83D\u0041|b)", {"b"}, {"", "A"}},
                      {R"(\cJ\t\v\f\a\e\012[\b][\101])", {"\n\t\v\f\a\x1B\n\bA"}, {}},
                      {R"(\0)", {std::string(1, '\0')}, {"0"}},
                      {R"(\-\_\/\é\q\xZ\u12\c1)", {"-_/éqxZu12\\c1"}, {}},
                      {R"(\Aa\Z\z)", {"a"}, {"a\n"}},
                  });
}

TEST(Regex, IsAsLenientAsAnnexB) {
  expect_examples(Match::kWhole, {
                                     {"{a}]a{1a{,}", {"{a}]a{1a{,}"}, {}},
                                     {R"([\w-.]+)", {"a-."}, {"/", ","}},
                                     {R"([.-\d]+)", {"1-."}, {"/"}},
                                     {"[a-][-b][[]", {"--[", "ab["}, {}},
                                     {"[^]|[]a", {"\n"}, {"", "]a"}},
                                     {"(?<year>a)(?P<month>b)", {"ab"}, {}},
                                 });
}

TEST(Regex, ReadsTheQuantifiersOfOtherDialects) {
  expect_examples(Match::kWhole, {
                                     {"a{,2}", {"", "aa"}, {"aaa"}},
                                     {"a{ 1, 2 }", {"a", "aa"}, {"", "aaa"}},
                                     {"a{2}{2}b?+", {"aaaa", "aaaabb"}, {"aa"}},
                                     {"a{1,4294967296}", {"aaa"}, {""}},
                                 });
}

TEST(Regex, FlagsLastToTheEndOfTheirGroup) {
  expect_examples(Match::kAnywhere, {
                                        {"(?i)^straße-σ$", {"STRAßE-Σ", "Straẞe-ς"}, {"strasse-σ"}},
                                        {"(?i)^[^k]$", {"a"}, {"K", "\u212A"}},
                                        {"(?i)^i$", {"I"}, {"ı", "İ"}},
                                        {"^(a(?i)b)c$", {"aBc"}, {"Abc", "abC"}},
                                        {"(?is)^a.(?-i:b)$", {"A\nb"}, {"A\nB"}},
                                    });
}

TEST(Regex, KnowsUnicodeProperties) {
  expect_examples(Match::kWhole,
                  {
                      {R"(\p{Script=Greek}\p{Han}\p{sc=Cyrl})", {"α漢я"}, {"a漢я", "α、я"}},
                      {R"([\p{Letter}\p{gc=Nd}]\PL\p{White_Space})", {"é1 ", "٣-\n"}, {"éa ", "-1 "}},
                  });
  const DfaPtr upper = compiled(R"(\p{Lu})");
  const DfaPtr not_private = compiled(R"(\P{Co})");
  for (const auto [first, last] : complement({})) {
    for (char32_t c = first; c <= last; ++c) {
      const auto category = utf8proc_category(static_cast<int>(c));
      ASSERT_EQ(not_private->next(0, c) == Dfa::kDead, category == UTF8PROC_CATEGORY_CO) << utf8_of(c);
      // The two libraries may know different versions of Unicode, which agree on this much.
      if (c >= 0x1000) continue;
      ASSERT_EQ(upper->next(0, c) != Dfa::kDead, category == UTF8PROC_CATEGORY_LU) << utf8_of(c);
    }
  }
}

TEST(Regex, RefusalsGiveTheCauseAndItsOffset) {
  const std::pair<const char*, const char*> cases[] = {
      {R"((é)\1)", "back-reference at offset 3"},
      {R"((?<a>.)\k<a>)", "back-reference at offset 7"},
      {"(?P<a>.)(?P=a)", "back-reference at offset 8"},
      {"a(?<!b)", "look-behind at offset 1"},
      {"a(?>b)", "kind of group at offset 1"},
      {"(?x)a", "flag or kind of group at offset 0"},
      {"a(b", "unclosed ( at offset 1"},
      {"ab)", "unmatched ) at offset 2"},
      {"a[b", "unclosed [ at offset 1"},
      {"(?<a", "unclosed group name at offset 0"},
      {"a\\", "unexpected end at offset 2"},
      {"a|*", "nothing to repeat at offset 2"},
      {"[b-a]", "range out of order at offset 1"},
      {"a{2,1}", "quantifier out of order at offset 1"},
      {"a{1, 2}", "space in a quantifier at offset 1"},
      {"a?+", "quantifier on a quantifier at offset 2"},
      {"[[:alpha:]]", "POSIX class at offset 1"},
      {R"(a\p{Klingon})", "unknown Unicode property at offset 1"},
      {R"(a\u{110000})", "above U+10FFFF at offset 1"},
      {"a\xFF", "invalid UTF-8 at offset 1"},
  };
  for (const auto& [pattern, cause] : cases) EXPECT_THAT(refusal_of(pattern), HasSubstr(cause)) << pattern;
}

TEST(Regex, NestingIsLimited) {
  const auto nested = [](int depth) { return std::string(depth, '(') + "a" + std::string(depth, ')'); };
  EXPECT_EQ(refusal_of(nested(regex::kMaxNesting)), "");
  EXPECT_THAT(refusal_of(nested(regex::kMaxNesting + 1)), HasSubstr("levels of nesting"));
  EXPECT_THAT(refusal_of("a" + std::string(100'000, '*'), Match::kWhole), HasSubstr("levels of nesting"));
}

TEST(Regex, TheDeepestPatternsCompile) {
  const auto repeated = [](std::string_view text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
  };
  constexpr int kDepth = regex::kMaxNesting;
  EXPECT_TRUE(compiled(repeated("(?=b|", kDepth) + "a" + repeated(")+.", kDepth))->matches("a"));
  EXPECT_TRUE(compiled(repeated("(b|", kDepth) + "a" + repeated(")*c?", kDepth))->matches("a"));
  EXPECT_TRUE(compiled("a" + repeated("{1,}", kDepth))->matches("aa"));
}

TEST(Regex, LongCountsCostTheirLength) {
  for (const auto& [pattern, states] :
       {std::pair{"^.{0,10000}$", 10'001}, {"a[a-z]{0,500}!", 503}, {"a[a-z]{500}", 502}}) {
    Budget budget(500 * states, "over budget");
    EXPECT_EQ(compile_regex(pattern, Match::kAnywhere, budget)->states(), states);
  }
}

TEST(Regex, ABlowUpIsRefusedByItself) {
  EXPECT_THAT(refusal_of("a.{30}$"), HasSubstr("more than"));
  EXPECT_THAT(refusal_of("^a{2000000000}"), HasSubstr("more than 150000 states"));
}

TEST(Regex, RandomPunctuationIsCompiledOrRefused) {
  std::mt19937 random(3);
  constexpr std::string_view kPieces = R"(\\\()()[]{}|*+?^$.-,:=!<>012abcikuxP)";
  int refused = 0;
  constexpr int kRounds = 20'000;
  for (int round = 0; round < kRounds; ++round) {
    std::string pattern(1 + random() % 9, ' ');
    for (char& c : pattern) c = kPieces[random() % kPieces.size()];
    refused += !refusal_of(pattern).empty();
  }
  EXPECT_GT(refused, kRounds / 10);
  EXPECT_LT(refused, kRounds * 9 / 10);
}

}  // namespace
}  // namespace quire::grammar::test
