// A number must be right both as written and as a double, which is how most readers take it.
#include "grammar/schema/numbers.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "grammar/schema/number_rules.h"

namespace quire::grammar {
namespace {

// A double gives back every decimal of so many digits.
constexpr int kExactDigits = std::numeric_limits<double>::digits10;

// Numbers that must not be multiples of a step have at most so many digits more than it.
constexpr int kFinerDigits = 6;

// A search for a multiple of one step and of no banned one gives up after so many.
constexpr int kMostTries = 64;

const Interval& all_doubles() {
  static const Decimal largest = Decimal::of(std::numeric_limits<double>::max());
  static const Interval all{-largest, largest};
  return all;
}

Intervals overlap(const Intervals& a, const Intervals& b) {
  Intervals both;
  for (auto one = a.begin(), other = b.begin(); one != a.end() && other != b.end();) {
    const Interval part{std::max(one->first, other->first), std::min(one->last, other->last)};
    if (part.first <= part.last) both.push_back(part);
    ++(one->last < other->last ? one : other);
  }
  return both;
}

Intervals gaps_of(const Intervals& intervals) {
  Intervals gaps{all_doubles()};
  for (const auto& [first, last] : intervals) {
    gaps.back().last = next_below(first);
    gaps.push_back({next_above(last), all_doubles().last});
  }
  std::erase_if(gaps, [](const Interval& gap) { return gap.first > gap.last; });
  return gaps;
}

Intervals intervals_where(const NumberKeyword& keyword, bool holds) {
  using enum NumberKeyword::Kind;
  std::vector<Decimal> values;
  values.reserve(keyword.values.size());
  for (const Json& value : keyword.values) values.push_back(Decimal::of(value));
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
  Intervals closed;
  closed.reserve(values.size());
  for (const Decimal& value : values) closed.push_back({value, value});
  // An exclusive bound is the negation of the opposite one.
  if (keyword.kind == kMinimum || keyword.kind == kExclusiveMaximum) closed[0].last = all_doubles().last;
  if (keyword.kind == kMaximum || keyword.kind == kExclusiveMinimum) closed[0].first = all_doubles().first;
  const bool is_exclusive = keyword.kind == kExclusiveMinimum || keyword.kind == kExclusiveMaximum;
  return holds != is_exclusive ? closed : gaps_of(closed);
}

Step checked(std::optional<Step> step) {
  if (!step) throw Refusal("a step, or the least common multiple of several, may have at most 18 digits");
  return *step;
}

Step step_of(const NumberKeyword& keyword) {
  return keyword.kind == NumberKeyword::kInteger ? Step() : checked(Step::of(Decimal::of(keyword.values[0])));
}

bool any_divides(const std::vector<Step>& steps, const Decimal& number) {
  return std::ranges::any_of(steps, [&](const Step& step) { return step.divides(number); });
}

// A text with a fraction is read as a double, which must not lie beyond a bound such as 2^63 - 1.
void round_inwards(Interval& interval) {
  const auto as_read = [](const Decimal& number) { return Decimal::of(number.to_double()); };
  const Interval inner{as_read(interval.first) < interval.first ? next_above(interval.first) : interval.first,
                       as_read(interval.last) > interval.last ? next_below(interval.last) : interval.last};
  if (inner.first <= inner.last) interval = inner;
}

// Fills in what may be written.
void settle(NumberSet::Rules& rules) {
  Magnitudes kind{.step = rules.step, .banned_steps = rules.banned_steps};
  Intervals usable = rules.intervals;
  rules.is_exact = true;
  if (rules.step &&
      any_divides(rules.banned_steps, rules.step->round_up(Decimal::of("1", rules.step->exponent)))) {
    usable.clear();
  } else if (std::ranges::all_of(usable, [](const Interval& one) { return one.first == one.last; })) {
    std::erase_if(usable, [&](const Interval& one) {
      return (rules.step && !rules.step->divides(one.first)) || any_divides(rules.banned_steps, one.first);
    });
    kind = {};
  } else if (!rules.banned_steps.empty() || (rules.step && rules.step->factor != 1)) {
    if (!rules.step)
      kind.step = {1, std::ranges::min(rules.banned_steps, {}, &Step::exponent).exponent - kFinerDigits};
    const Decimal limit = Decimal::of("1", kind.step->exponent + kExactDigits + 1);
    rules.is_exact = rules.step && -limit <= usable.front().first && usable.back().last <= limit;
    usable = overlap(usable, {{-limit, limit}});
  }
  if (!rules.is_digits_only) std::ranges::for_each(usable, round_inwards);
  rules.positive = rules.negative = kind;
  rules.positive.intervals = overlap(usable, {{Decimal(), all_doubles().last}});
  std::ranges::reverse(usable);
  for (Interval& one : usable) one = {-one.last, -one.first};
  // An integer is not written as -0.
  rules.negative.intervals =
      overlap(usable, {{rules.is_digits_only ? Decimal::of("1", 1) : Decimal(), all_doubles().last}});
}

}  // namespace

bool NumberKeyword::holds_for(const Json& number) const {
  const Decimal own = Decimal::of(number);
  if (kind == kInteger || kind == kMultipleOf) return step_of(*this).divides(own);
  if (kind == kOneOf)
    return std::ranges::any_of(values, [&](const Json& value) { return Decimal::of(value) == own; });
  const Decimal bound = Decimal::of(values[0]);
  if (own == bound) return kind == kMinimum || kind == kMaximum;
  return (own > bound) == (kind == kMinimum || kind == kExclusiveMinimum);
}

std::optional<Decimal> Magnitudes::first_from(Decimal number) const {
  int tries = 0;
  for (auto interval = intervals.begin(); tries < kMostTries;) {
    interval = std::ranges::lower_bound(interval, intervals.end(), number, {}, &Interval::last);
    if (interval == intervals.end()) break;
    if (number < interval->first) number = interval->first;
    if (!step) return number;
    number = step->round_up(number);
    if (number > interval->last) continue;
    if (!any_divides(banned_steps, number)) return number;
    number = next_above(number);
    ++tries;
  }
  return std::nullopt;
}

// No bound or step has a digit so far down.
std::optional<Decimal> Magnitudes::first_above(Decimal number) const {
  constexpr int kBelowAll = 700;
  if (number.is_zero()) return first_from(Decimal::of("1", -kBelowAll));
  number.digits.append(kBelowAll, '0') += '1';
  return first_from(std::move(number));
}

const NumberSet::Rules& NumberSet::rules() const {
  static const Rules all = [] {
    Rules rules{.intervals = {all_doubles()}};
    settle(rules);
    return rules;
  }();
  return rules_ ? *rules_ : all;
}

void NumberSet::keep(const NumberKeyword& keyword, bool holds, Budget& budget) {
  Rules kept = rules();
  budget.spend(100 * (std::ssize(kept.intervals) + std::ssize(keyword.values)) *
               (1 + std::ssize(kept.banned_steps)));
  if (keyword.kind != NumberKeyword::kInteger && keyword.kind != NumberKeyword::kMultipleOf) {
    kept.intervals = overlap(kept.intervals, intervals_where(keyword, holds));
  } else if (const Step step = step_of(keyword); holds) {
    kept.step = kept.step ? checked(Step::least_common_multiple(*kept.step, step)) : step;
  } else {
    kept.banned_steps.push_back(step);
  }
  const bool lists_integers =
      keyword.kind == NumberKeyword::kOneOf && std::ranges::all_of(keyword.values, &Json::is_number_integer);
  kept.is_digits_only |= holds && (keyword.kind == NumberKeyword::kInteger || lists_integers);
  settle(kept);
  rules_ = std::make_shared<const Rules>(std::move(kept));
}

bool NumberSet::is_empty() const {
  return !rules().positive.first_from({}) && !rules().negative.first_from({});
}

bool NumberSet::is_exact() const { return rules().is_exact; }

bool NumberSet::is_apart_from(const NumberSet& other, Budget& budget) const {
  budget.spend(10 * (std::ssize(rules().intervals) + std::ssize(other.rules().intervals)));
  return overlap(rules().intervals, other.rules().intervals).empty();
}

int NumberSet::count(int most, Budget& budget) const {
  int found = 0;
  const auto count_from = [&](const Magnitudes& magnitudes, const Decimal& first) {
    for (auto one = magnitudes.first_from(first); one && found < most;
         one = magnitudes.first_from(next_above(*one))) {
      budget.spend(100);
      ++found;
    }
  };
  count_from(rules().positive, {});
  count_from(rules().negative, next_above({}));
  return found;
}

}  // namespace quire::grammar
