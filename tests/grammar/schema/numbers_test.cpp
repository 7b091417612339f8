#include "grammar/schema/numbers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/support/random_floats.h"

namespace quire::grammar {
namespace {

using enum NumberKeyword::Kind;
using Keywords = std::vector<std::pair<NumberKeyword, bool>>;

constexpr std::string_view kNumberBytes = "0123456789.eE+-";

std::pair<NumberKeyword, bool> is(NumberKeyword::Kind kind, const char* values = "", bool holds = true) {
  return {{kind, Json::parse(std::string("[") + values + "]").get<std::vector<Json>>()}, holds};
}

NumberSet set_of(const Keywords& keywords) {
  Budget budget(1'000'000, "too much");
  NumberSet set;
  for (const auto& [keyword, holds] : keywords) set.keep(keyword, holds, budget);
  return set;
}

bool takes(const NumberSet& set, std::string_view text) {
  for (std::size_t end = 1; end <= text.size(); ++end) {
    if (!set.check(text.substr(0, end)).is_prefix) return false;
  }
  return set.check(text).is_accepted;
}

void expect_texts(const Keywords& keywords, const std::vector<std::string>& taken,
                  const std::vector<std::string>& refused) {
  const NumberSet set = set_of(keywords);
  for (const std::string& text : taken) EXPECT_TRUE(takes(set, text)) << text;
  for (const std::string& text : refused) EXPECT_FALSE(takes(set, text)) << text;
}

TEST(Numbers, FollowTheSyntaxOfJsonAndStayFinite) {
  expect_texts(
      {},
      {"0", "-0.0", "12.5e-3", "1E+3", "0e5", "1e308", "3.141592653589793238462643383279", "1.00000000000"},
      {"", "-", "01", "1.", ".5", "+1", "1e", "1e+", "1.e3", "2e308", "1e1000", "1" + std::string(309, '0')});
}

TEST(Numbers, KeepTheirExponentsAndDigitsUnderBounds) {
  expect_texts({is(kExclusiveMinimum, "0")}, {"6.022e23", "1e-05", "0.30000000000000004", "5e-324"},
               {"0", "0.0", "-1", "1e-400"});
  expect_texts({is(kMinimum, "1e-8"), is(kMaximum, "1e-7")}, {"5e-8", "1.0E-07", "0.00000005"},
               {"5e-9", "1.1e-7", "0"});
  expect_texts({is(kExclusiveMaximum, "1")}, {"0.9999999999999999", "-7"}, {"1", "0.99999999999999999999"});
  EXPECT_FALSE(set_of({is(kMinimum, "0"), is(kMaximum, "100")}).check("150").is_prefix);
}

TEST(Numbers, AreExactIntegersAndMultiples) {
  expect_texts({is(kInteger), is(kMaximum, "9223372036854775807")}, {"9223372036854775807", "0", "-12"},
               {"9223372036854775808", "1.0", "-0", "1e3"});
  expect_texts({is(kMultipleOf, "0.01")}, {"0.07", "2.50", "-19.99", "3"}, {"0.075", "2.5000000000"});
  expect_texts({is(kMultipleOf, "1.5"), is(kInteger), is(kMultipleOf, "2", false)}, {"3", "-9"},
               {"6", "0", "4"});
  expect_texts({is(kInteger, "", false)}, {"0.5", "-12.125"}, {"1", "1.0", "1.00000000000000000001"});
  expect_texts({is(kOneOf, "1, 2.5, 1e-7")}, {"1", "1.0", "2.50", "1e-07"}, {"2", "2.51"});
}

TEST(Numbers, AreCounted) {
  Budget budget(1'000'000, "too much");
  EXPECT_EQ(set_of({is(kInteger), is(kMinimum, "-2"), is(kExclusiveMaximum, "3")}).count(9, budget), 5);
  EXPECT_EQ(set_of({is(kMinimum, "0"), is(kMaximum, "1")}).count(9, budget), 9);
  const NumberSet none = set_of({is(kMultipleOf, "4"), is(kMultipleOf, "2", false)});
  EXPECT_TRUE(none.is_empty() && none.is_exact());
}

// In doubles, on quarters, where those are exact.
bool holds_on_quarters(const NumberKeyword& keyword, double number) {
  const double value = keyword.values.empty() ? 1 : keyword.values[0].get<double>();
  const std::array verdicts{number >= value,
                            number > value,
                            number <= value,
                            number < value,
                            std::fmod(number, value) == 0,
                            std::fmod(number, 1) == 0,
                            std::ranges::count(keyword.values, Json(number)) > 0};
  return verdicts.at(keyword.kind);
}

TEST(Numbers, TakeExactlyTheirMembersAndHaveNoDeadEnds) {
  std::mt19937 random(1);
  int ended = 0;
  for (int round = 0; round < 400; ++round) {
    Keywords keywords(random_int(random, 1, 4));
    for (auto& [keyword, holds] : keywords) {
      keyword.kind = static_cast<NumberKeyword::Kind>(random_int(random, kMinimum, kOneOf));
      holds = random_int(random, 0, 3) > 0;
      const int count = keyword.kind == kOneOf ? 6 : keyword.kind != kInteger;
      while (std::ssize(keyword.values) < count) {
        keyword.values.emplace_back(random_int(random, keyword.kind == kMultipleOf ? 1 : -60, 60) / 4.0);
      }
    }
    const NumberSet set = set_of(keywords);
    for (int quarters = -70; quarters <= 70; ++quarters) {
      const bool is_member = std::ranges::all_of(keywords, [&](const auto& one) {
        return holds_on_quarters(one.first, quarters / 4.0) == one.second;
      });
      const Json number = quarters % 4 == 0 ? Json(quarters / 4) : Json(quarters / 4.0);
      ASSERT_EQ(takes(set, number.dump()), is_member) << round << ": " << number;
    }
    for (std::string text; !set.is_empty() && text.size() < 30;) {
      std::string next;
      std::ranges::copy_if(kNumberBytes, std::back_inserter(next),
                           [&](char byte) { return set.check(text + byte).is_prefix; });
      if (set.check(text).is_accepted) {
        ++ended;
        for (const auto& [keyword, holds] : keywords)
          ASSERT_EQ(keyword.holds_for(Json::parse(text)), holds) << round << ": " << text;
        if (next.empty()) break;
      }
      ASSERT_FALSE(next.empty()) << round << ": " << text;
      text += next[random_int(random, 0, static_cast<int>(next.size()) - 1)];
    }
  }
  EXPECT_GT(ended, 1000);
}

}  // namespace
}  // namespace quire::grammar
