#include "grammar/regex/read_regex.h"

#include <gtest/gtest.h>

#include "grammar/cfg/chart.h"
#include "texts.h"

namespace quire::grammar::test {
namespace {

bool is_dfa(const Expression& expression) { return std::holds_alternative<expr::Language>(expression); }

TEST(ReadRegex, AnOrdinaryPatternBecomesADfa) {
  Budget budget = ample_budget();
  EXPECT_TRUE(is_dfa(read_regex(R"(^\d{3}-.{0,1000}$)", budget)));
  EXPECT_TRUE(is_dfa(read_regex(R"((?!a)\w+\b)", budget)));
}

TEST(ReadRegex, APatternWithALargeDfaStaysNondeterministic) {
  Budget budget = ample_budget();
  const Expression expression = read_regex("^<.{0,2000}>.{1,500}$|(^é+$)", budget);
  ASSERT_FALSE(is_dfa(expression));
  const auto network = build_network(expression, {}, budget);
  Chart chart(*network, budget);
  const auto matches = [&](const std::string& text) {
    Chart::Set set = chart.start();
    for (const char byte : text) set = chart.next(set, byte);
    return chart.accepts(set);
  };
  EXPECT_TRUE(matches("éé"));
  EXPECT_TRUE(matches("<>>"));
  EXPECT_TRUE(matches("<" + std::string(2000, '\n') + ">" + std::string(500, 'b')));
  EXPECT_FALSE(matches("<" + std::string(2001, 'a') + ">b"));
  EXPECT_FALSE(matches("<a>" + std::string(501, 'b')));
  EXPECT_FALSE(matches("<a>"));
}

TEST(ReadRegex, AnInnerAssertionIsNeverDropped) {
  Budget budget = ample_budget();
  EXPECT_THROW(read_regex("(.*a.{30}$)+", budget), Refusal);
}

}  // namespace
}  // namespace quire::grammar::test
