#include "grammar/regex/dfa.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <map>

#include "grammar/regex/dfa_builder.h"
#include "texts.h"

namespace quire::grammar::test {
namespace {

int length_of(const std::string& utf8) {
  return static_cast<int>(std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

// What dfa.h promises of every automaton.
void expect_well_formed(const Dfa& dfa) {
  ASSERT_EQ(std::ssize(dfa.first_edge), dfa.states() + 1);
  std::vector<bool> reached(dfa.states());
  std::vector<bool> live = dfa.accepts;
  for (int state = 0; state < dfa.states(); ++state) {
    const Dfa::Edge* before = nullptr;
    for (const Dfa::Edge& edge : dfa.edges_of(state)) {
      ASSERT_TRUE(edge.to >= 0 && edge.to < dfa.states());
      ASSERT_TRUE(edge.first <= edge.last && edge.last <= kLastChar);
      ASSERT_TRUE(edge.last < kFirstSurrogate || edge.first > kLastSurrogate);
      ASSERT_TRUE(before == nullptr || edge.first > before->last + (before->to == edge.to ? 1 : 0));
      before = &edge;
    }
  }
  for (bool changed = !dfa.is_empty(); changed;) {
    changed = false;
    reached[0] = true;
    for (int state = 0; state < dfa.states(); ++state) {
      for (const Dfa::Edge& edge : dfa.edges_of(state)) {
        if (reached[state] && !reached[edge.to]) changed = reached[edge.to] = true;
        if (live[edge.to] && !live[state]) changed = live[state] = true;
      }
    }
  }
  EXPECT_EQ(std::ranges::count(reached, false), 0);
  EXPECT_EQ(std::ranges::count(live, false), 0);
}

// Moore's algorithm, on one character of each kind that PatternMaker tells apart.
int distinct_states(const Dfa& dfa) {
  std::vector<int> blocks(dfa.accepts.begin(), dfa.accepts.end());
  for (int count = 0;;) {
    std::map<std::vector<int>, int> numbers;
    std::vector<int> refined;
    for (int state = 0; state < dfa.states(); ++state) {
      std::vector<int> signature{blocks[state]};
      for (const char32_t c : std::u32string_view(U"aAbBcC0{!éÉĀŸ€ \n\r\u00A0")) {
        const int to = dfa.next(state, c);
        signature.push_back(to == Dfa::kDead ? -1 : blocks[to]);
      }
      refined.push_back(numbers.try_emplace(signature, numbers.size()).first->second);
    }
    if (std::ssize(numbers) == count) return count;
    count = static_cast<int>(numbers.size());
    blocks = refined;
  }
}

const std::vector<std::string>& texts() {
  static const auto all = all_texts({"a", "b", "é", "\n"}, 4);
  return all;
}

TEST(Dfa, SetOperationsFollowTheirDefinitions) {
  PatternMaker maker(1);
  int overlaps = 0;
  for (int round = 0; round < 300; ++round) {
    Budget budget = ample_budget();
    const DfaPtr a = compiled(maker.pattern(1));
    const DfaPtr b = compiled(maker.pattern(1), Match::kAnywhere);
    const DfaPtr both = intersection(a, b, budget);
    const DfaPtr only_a = difference(a, b, budget);
    const DfaPtr only_b = difference(b, a, budget);
    const DfaPtr either = union_of(a, b, budget);
    overlaps += !both->is_empty() && !only_a->is_empty() && !only_b->is_empty();
    for (const DfaPtr& dfa : {a, b, both, only_a, only_b, either}) expect_well_formed(*dfa);
    for (const std::string& text : texts()) {
      ASSERT_EQ(both->matches(text), a->matches(text) && b->matches(text));
      ASSERT_EQ(only_a->matches(text), a->matches(text) && !b->matches(text));
      ASSERT_EQ(only_b->matches(text), b->matches(text) && !a->matches(text));
      ASSERT_EQ(either->matches(text), a->matches(text) || b->matches(text));
    }
  }
  EXPECT_GT(overlaps, 20);
}

TEST(Dfa, LengthsCountCodePoints) {
  PatternMaker maker(2);
  for (int round = 0; round < 400; ++round) {
    Budget budget = ample_budget();
    const DfaPtr language = round < 20 ? any_text() : compiled(maker.pattern(1));
    const int least = round % 4;
    const int most = round % 5 == 4 ? INT_MAX : round % 5;
    const DfaPtr bounded = with_length(language, least, most, budget);
    expect_well_formed(*bounded);
    for (const std::string& text : texts())
      ASSERT_EQ(bounded->matches(text),
                language->matches(text) && length_of(text) >= least && length_of(text) <= most);
  }
}

TEST(Dfa, AListMatchesExactlyItsTexts) {
  std::mt19937 random(3);
  const auto candidates = all_texts({"a", "b", "é", "è", "😀"}, 3);
  for (int size = 0; size < 100; ++size) {
    std::vector<std::string> list(size);
    for (std::string& text : list) text = candidates[random() % candidates.size()];
    Budget budget = ample_budget();
    const DfaPtr dfa = one_of_texts(list, budget);
    expect_well_formed(*dfa);
    for (const std::string& text : candidates)
      ASSERT_EQ(dfa->matches(text), std::ranges::count(list, text) > 0);
  }
}

TEST(Dfa, RegexesGiveMinimalAutomata) {
  PatternMaker maker(4);
  for (int round = 0; round < 300; ++round) {
    const std::string pattern = maker.pattern(1);
    const DfaPtr dfa = compiled(pattern, round % 2 == 0 ? Match::kWhole : Match::kAnywhere);
    ASSERT_EQ(dfa->states(), distinct_states(*dfa)) << pattern;
  }
}

TEST(Dfa, GivesBackAnOperandWhereItCan) {
  Budget budget = ample_budget();
  const DfaPtr words = compiled("ab|cde");
  EXPECT_EQ(compiled(".*", Match::kAnywhere), any_text());
  EXPECT_EQ(intersection(any_text(), words, budget), words);
  EXPECT_EQ(union_of(compiled("[]"), words, budget), words);
  EXPECT_EQ(difference(words, compiled("[]"), budget), words);
  EXPECT_TRUE(difference(words, any_text(), budget)->is_empty());
  EXPECT_EQ(budget.spent(), 0);
  EXPECT_EQ(with_length(words, 2, 1'000'000'000, budget), words);
  EXPECT_EQ(union_of(words, difference(any_text(), words, budget), budget), any_text());
}

TEST(Dfa, WorkOnAListIsAboutItsSize) {
  std::vector<std::string> names(10'000);
  for (int i = 0; std::string& name : names) name = std::to_string(7919 * i++) + "_name";
  Budget budget(10'000'000, "over budget");
  const DfaPtr others = difference(any_text(), one_of_texts(names, budget), budget);
  EXPECT_FALSE(others->matches("7919_name"));
  EXPECT_TRUE(others->matches("7919_names"));
}

TEST(Dfa, RefusesBrokenTextAndHugeAutomata) {
  Budget budget = ample_budget();
  EXPECT_FALSE(any_text()->matches("\xC3"));
  EXPECT_FALSE(any_text()->matches("\xED\xA0\x80"));
  EXPECT_THROW(one_of_texts(std::vector<std::string>{"a\xFF"}, budget), Refusal);
  EXPECT_THROW(with_length(any_text(), 0, kMaxDfaStates, budget), Refusal);
  Budget small(1000, "over budget");
  EXPECT_THROW(with_length(any_text(), 0, 100'000, small), OverBudget);
}

}  // namespace
}  // namespace quire::grammar::test
